"""Stops the compiled engine after every event of the watched instances. It only ever reads the state."""

import math
from collections.abc import Sequence

import numpy as np
from tqdm import tqdm

from cascade.explain.observer import Observer
from cascade.explain.recording import Recording
from cascade.sim.run import compiled_advance
from cascade.sim.state import Sim

_BAR = "{desc}: {n:.0f} of {total:.0f} simulated seconds |{bar}| {remaining} left"


def watch(
    sim: Sim, instances: Sequence[int], start_s: float, end_s: float, only: int | None = None
) -> Recording:
    """Run a fresh `sim` up to `end_s`, inclusive. With `only`, that is the one request whose life is kept."""
    advance = compiled_advance(sim)
    arrival_s = np.append(sim.requests["arrival_s"], math.inf)
    routed_to, rejected = sim.requests["instance"], sim.requests["rejected"]
    wake_s = sim.clock["time_s"][len(sim.clock) // 2 :]

    observers = {i: Observer(sim, i, only) for i in instances}
    r = int(np.searchsorted(arrival_s, start_s))
    advance(sim, 0, r, float(start_s))
    for i, observer in observers.items():
        observer.begin(start_s, float(wake_s[i]), np.flatnonzero((routed_to[:r] == i) & ~rejected[:r]))

    with tqdm(total=end_s - start_s, desc="watching", bar_format=_BAR, delay=1, disable=None) as progress:
        while (now_s := float(min(arrival_s[r], *(wake_s[i] for i in instances)))) <= end_s:
            if arrival_s[r] == now_s:
                advance(sim, r, r + 1, now_s)
                if not rejected[r] and routed_to[r] in observers:
                    observers[routed_to[r]].arrival(r, now_s)
                r += 1
            else:
                waking = [i for i in instances if wake_s[i] == now_s]
                advance(sim, r, r, math.nextafter(now_s, math.inf))
                for i in waking:
                    observers[i].wake(now_s, float(wake_s[i]))
            progress.update(now_s - start_s - progress.n)
    return Recording(start_s, end_s, {i: observer.finish(end_s) for i, observer in observers.items()})
