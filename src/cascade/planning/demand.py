"""What a fleet must carry, and whether it does."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cascade.config.schema import Config
from cascade.planning.search import CapacityTargets
from cascade.results.metrics import LENGTH_BINS, against_slos, attainment, latencies, length_bins
from cascade.results.percentiles import percentiles
from cascade.results.slo import Slo, by_request
from cascade.sim.engine import Engine
from cascade.sim.records import columns_of
from cascade.sim.system import System
from cascade.simulation import simulate
from cascade.traces.load import is_closed_loop, schedule
from cascade.traces.trace import Trace

_LOOKS = (0.04, 0.1, 0.2, 0.3, 0.45, 0.7)  # a run is judged when these shares of its requests have been sent


class Demand(NamedTuple):
    """What every option of a plan is held to."""

    trace: Trace
    slos: Sequence[Slo]
    targets: CapacityTargets
    max_instances: int
    sessions: bool = False  # whether the load is a number of sessions in flight, and not a rate

    def send_s(self, config: Config) -> NDArray[np.float64] | None:
        """Return when each request is sent, or None unless all are measured and sent at times known beforehand."""
        load = config.load
        if load.concurrency or load.duration_s or load.warmup_s or is_closed_loop(self.trace, load):
            return None
        return schedule(self.trace, load, config.seed).send_s

    def is_met_by(self, config: Config, system: System) -> bool:
        """Return whether a simulation meets the targets. One that has missed too many to recover stops there."""
        trace = self.trace
        if (send_s := self.send_s(config)) is None:
            return self.targets.met_by(simulate(config, system, trace, self.slos).summary)
        engine = Engine.from_config(config, system, trace, self.slos)
        bins, slos = length_bins(trace.input_tokens), by_request(self.slos, trace)
        for now_s in (*(send_s[int(share * len(trace))] for share in _LOOKS), math.inf):
            ran = columns_of(engine.run(now_s).requests, ("first_token_s", "finish_s", "rejected"))
            # At best, a request that still waits gets its first token now.
            first_token_s = np.fmin(ran["first_token_s"], np.maximum(send_s, now_s))
            times = latencies(send_s, first_token_s, ran["finish_s"], trace.output_tokens)
            served = ~ran["rejected"]
            met = against_slos(times, *slos)["met_slo"] & served
            at_best = {
                "worst_bin_attainment": min(attainment(met, bins, LENGTH_BINS).values()),
                "ttft_p99_s": percentiles(times["ttft_s"][served], 99) if served.any() else None,
            }
            if not self.targets.met_by(at_best):
                return False
        return True
