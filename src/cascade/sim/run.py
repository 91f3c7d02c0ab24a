"""Runs the compiled engine over a trace."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from cascade.config import Config
from cascade.sim import engine
from cascade.sim.build import build
from cascade.sim.jit import compile_entry
from cascade.sim.state import Sim
from cascade.sim.system import System
from cascade.traces.trace import Trace

_SLICE_REQUESTS = 20_000  # between these, Python shows progress and notices Ctrl-C
_advance: Callable[[Sim, int, int, float], None] | None = None


def compiled_advance(sim: Sim) -> Callable[[Sim, int, int, float], None]:
    global _advance
    if _advance is None:
        _advance = compile_entry(engine.advance, sim, 0, 0, 0.0)
    return _advance


def run(
    config: Config,
    system: System,
    trace: Trace,
    ttft_slo_s: NDArray[np.float64],
    tpot_slo_s: float = math.inf,
) -> Sim:
    """Return the engine's state once every request has ended."""
    sim = build(config, system, trace, ttft_slo_s, tpot_slo_s)
    run_to_end(sim, config.policy.name)
    return sim


def run_to_end(sim: Sim, label: str) -> None:
    advance, count = compiled_advance(sim), len(sim.requests)
    with tqdm(total=count, desc=label, unit=" requests", delay=1, disable=None) as progress:
        for start in range(0, count, _SLICE_REQUESTS):
            stop = min(start + _SLICE_REQUESTS, count)
            advance(sim, start, stop, math.inf if stop == count else -math.inf)
            progress.update(stop - start)
    if stuck := sim.instances["num_requests"].sum():
        raise RuntimeError(f"the engine stopped with {stuck} requests unfinished, which is a bug")
