"""Runs the compiled engine over a trace."""

import math
from collections.abc import Callable

from tqdm import tqdm

from cascade.sim import engine
from cascade.sim.jit import compile_entry
from cascade.sim.own_rules import raise_mistake
from cascade.sim.state import Sim

_SLICE_REQUESTS = 20_000  # between these, Python shows progress and notices Ctrl-C
_advance: Callable[[Sim, int, int, float], None] | None = None


def compiled_advance(sim: Sim) -> Callable[[Sim, int, int, float], None]:
    global _advance
    if _advance is None:
        _advance = compile_entry(engine.advance, sim, 0, 0, 0.0)
    return _advance


def run(sim: Sim, label: str = "") -> Sim:
    """Take a newly built `sim` to the end of every request, and return it."""
    advance, count = compiled_advance(sim), len(sim.requests)
    with tqdm(total=count, desc=label, unit=" requests", delay=1, disable=None) as progress:
        for start in range(0, count, _SLICE_REQUESTS):
            stop = min(start + _SLICE_REQUESTS, count)
            advance(sim, start, stop, math.inf if stop == count else -math.inf)
            progress.update(stop - start)
    raise_mistake()
    if stuck := sim.instances["num_requests"].sum():
        raise RuntimeError(f"the engine stopped with {stuck} requests unfinished, which is a bug")
    return sim
