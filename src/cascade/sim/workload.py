"""What the engine is given to serve: a trace's requests, their targets, and when each is sent."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cascade.config.schema import Config
from cascade.sim.system import System
from cascade.traces.load import Waits, schedule
from cascade.traces.trace import Trace

Slos = Sequence[tuple[float, float]]  # by class id, the TTFT and TPOT targets; NaN for a class with none


class Workload(NamedTuple):
    trace: Trace
    slos: Slos
    # The earliest time for each request. With infinity, it is left for `Engine.add_request` to send.
    send_s: NDArray[np.float64]
    waits: Waits = Waits()
    session: NDArray[np.int64] | None = None  # by request, numbered from 0. With None, each is its own
    stop_s: float = math.inf  # nothing is sent from then on
    concurrency: int | None = None  # a closed loop: after this many sessions, the next starts when one ends
    overhead_s: float = 0.0  # from a request's sending until the router sees it
    estimate_factor: NDArray[np.float64] | float = 1.0
    seed: int = 0  # of the router's random choices


def workload_of(config: Config, system: System, trace: Trace, slos: Slos) -> Workload:
    noise = config.policy.estimate_noise
    return Workload(
        trace,
        slos,
        *schedule(trace, config.load, config.seed),
        config.load.concurrency,
        overhead_s=system.request_overhead_s,
        estimate_factor=np.random.default_rng(config.seed).lognormal(0, noise, len(trace)) if noise else 1.0,
        seed=config.seed,
    )
