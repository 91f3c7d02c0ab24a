"""The best that any cluster could do: each request alone on an instance that remembers every earlier prompt."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from cascade.config.schema import Config, LoadConfig
from cascade.results.result import Result
from cascade.results.slo import Slo
from cascade.sim.cluster import longest_tokens
from cascade.sim.system import System
from cascade.simulation import simulate
from cascade.traces.trace import Trace

_ENDLESS_TOKENS = 10**15
_GAP = 10  # between arrivals, as a multiple of the time that the earlier request needs with nothing cached
_SHOWN = (
    "class",
    "input_tokens",
    "output_tokens",
    "cached_tokens",
    "ttft_s",
    "ttft_slo_s",
    "tpot_s",
    "tpot_slo_s",
)


def simulate_alone(config: Config, system: System, trace: Trace, slos: Sequence[Slo]) -> Result:
    """Simulate the requests on one instance, so far apart that none meets another.

    This runs the engine and no formula, since a policy may size its own steps.
    """
    step_time, inputs, outputs = system.step_time, trace.input_tokens, trace.output_tokens
    alone_s = step_time.prefill_s(config.engine.token_budget, inputs) + system.outside_s(inputs)
    alone_s = alone_s + outputs * step_time.step_s(0, 0, 1, inputs + outputs)
    spaced = replace(trace, arrival_s=_GAP * (np.cumsum(alone_s) - alone_s))
    # A request that the real HBM cannot hold must still be rejected.
    roomy = system._replace(hbm_tokens=_ENDLESS_TOKENS, context_tokens=longest_tokens(config, system))
    return simulate(
        config.changed({"cluster.instances": 1, "load": LoadConfig(speedup=1.0)}), roomy, spaced, slos
    )


def idle_misses(alone: Result) -> pd.DataFrame:
    """Return the requests that miss, by their row in the trace, and what each misses first."""
    rows = alone.requests[~alone.requests.met_slo]
    misses = np.select([rows.status == "rejected", rows.ttft_s > rows.ttft_slo_s], ["size", "ttft"], "tpot")
    return rows[list(_SHOWN)].assign(misses=misses).reset_index(names="request")
