"""Whether the client itself kept up, so that its delays are not taken for the server's."""

import asyncio
import resource
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import numpy as np
from numpy.typing import NDArray

LATE_S = 0.05  # a shorter delay is the usual jitter of a busy machine
_TICK_S = 0.01

Stalls = list[tuple[float, float]]  # the start and the end of each, on the monotonic clock


def allow_open_files() -> None:
    """Each request in flight takes one, and the usual soft limit is 1,024."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # macOS refuses an unlimited one
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


@asynccontextmanager
async def watching_stalls() -> AsyncIterator[Stalls]:
    """Yield a list that gains each time in which the event loop could neither send nor read."""
    stalls: Stalls = []
    ticked_s = time.monotonic()

    def tick() -> None:
        nonlocal ticked_s
        before_s, ticked_s = ticked_s, time.monotonic()
        if ticked_s - before_s > _TICK_S + LATE_S:
            stalls.append((before_s + _TICK_S, ticked_s))

    async def watch() -> None:
        while True:
            await asyncio.sleep(_TICK_S)
            tick()

    watcher = asyncio.create_task(watch())
    try:
        yield stalls
    finally:
        watcher.cancel()
        tick()


def stalled_s(stalls: Stalls, from_s: NDArray[np.float64], to_s: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return how much of each interval the client spent stalled."""
    if not stalls:
        return np.zeros(len(from_s))
    edges_s = np.array(stalls)
    lengths_s = edges_s[:, 1] - edges_s[:, 0]
    so_far_s = np.column_stack([lengths_s.cumsum() - lengths_s, lengths_s.cumsum()]).ravel()
    before_s, after_s = np.interp([from_s, to_s], edges_s.ravel(), so_far_s)
    return np.asarray(after_s - before_s, np.float64)
