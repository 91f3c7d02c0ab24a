"""Keeps to a `Schedule` on the wall clock, as the simulator does on its own."""

import asyncio
import math
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from cascade.traces.load import Schedule


class Sent(NamedTuple):
    zero_s: float  # on the event loop's clock, the moment that the schedule's times count from
    arrival_s: dict[int, float]  # by row, when each request that was sent was free to go


async def send_all(
    schedule: Schedule,
    concurrency: int | None,
    send: Callable[[int], Awaitable[object]],
    recycles: Callable[[], bool] = lambda: False,
    stop: asyncio.Event | None = None,
) -> Sent:
    """Call `send` with each row when it is free to go, the first at once, and return when all calls have ended.

    With `concurrency`, each session after that many also waits, in order, for another to end.
    While `recycles()`, another pass follows the last, with its rows numbered on. Once `stop` is set, no more are sent.
    """
    return await _Sender(schedule, send, stop or asyncio.Event()).run(concurrency, recycles)


class _Sender:
    def __init__(
        self, schedule: Schedule, send: Callable[[int], Awaitable[object]], stop: asyncio.Event
    ) -> None:
        self._stop = stop
        self._send, self._send_s, self._stop_s = send, schedule.send_s.tolist(), schedule.stop_s
        request, earlier, delay_s = (np.asarray(column).tolist() for column in schedule.waits)
        self._waits = Counter(request)
        self._followers: dict[int, list[tuple[int, float]]] = defaultdict(list)
        for r, before, wait_s in zip(request, earlier, delay_s, strict=True):
            self._followers[before].append((r, wait_s))
        self._sessions: dict[int, list[int]] = defaultdict(list)
        session = range(len(self._send_s)) if schedule.session is None else schedule.session.tolist()
        for r, number in enumerate(session):
            self._sessions[number].append(r)
        self._ends_s: asyncio.Queue[float] = asyncio.Queue()  # of sessions whose place no other has taken yet
        self._loop = asyncio.get_running_loop()
        self._sent = Sent(self._loop.time() - self._send_s[0], {})

    async def run(self, concurrency: int | None, recycles: Callable[[], bool]) -> Sent:
        async with asyncio.TaskGroup() as sessions:
            for started, (first_row, rows) in enumerate(self._passes(recycles)):
                start_s = self._send_s[rows[0]]
                if concurrency and started >= concurrency:
                    start_s = max(start_s, await self._next_place_s())
                if not await self._waited_until(start_s):
                    break
                sessions.create_task(self._run_session(first_row, rows, start_s))
        return self._sent

    def _passes(self, recycles: Callable[[], bool]) -> Iterator[tuple[int, list[int]]]:
        """Each session's rows in the trace, with the first row of its pass."""
        first_row = 0
        while first_row == 0 or recycles():
            yield from ((first_row, rows) for rows in self._sessions.values())
            first_row += len(self._send_s)

    async def _next_place_s(self) -> float:
        """A session that the duration cuts never gives up its place, so the wait ends with the duration."""
        try:
            async with asyncio.timeout(self._stop_s - self._now_s() if self._stop_s < math.inf else None):
                return await self._ends_s.get()
        except TimeoutError:
            return math.inf

    async def _run_session(self, first_row: int, rows: list[int], start_s: float) -> None:
        free_s = {r: max(self._send_s[r], start_s) for r in rows}
        unmet_waits = {r: self._waits[r] for r in rows}
        ends_s = []

        async def run_turn(r: int) -> None:
            if not await self._waited_until(free_s[r]):
                return
            self._sent.arrival_s[first_row + r] = free_s[r]
            await self._send(first_row + r)
            ends_s.append(self._now_s())
            for later, delay_s in self._followers.get(r, ()):
                free_s[later] = max(free_s[later], ends_s[-1] + delay_s)
                unmet_waits[later] -= 1
                if not unmet_waits[later]:
                    turns.create_task(run_turn(later))

        async with asyncio.TaskGroup() as turns:
            for r in rows:
                if not unmet_waits[r]:
                    turns.create_task(run_turn(r))
        if len(ends_s) == len(rows):
            self._ends_s.put_nowait(ends_s[-1])
        elif self._stop.is_set():  # or the next session would wait for this one's place for ever
            self._ends_s.put_nowait(math.inf)

    def _now_s(self) -> float:
        return self._loop.time() - self._sent.zero_s

    async def _waited_until(self, time_s: float) -> bool:
        """Return True at that time, or False as soon as it is known that nothing will be sent then."""
        if time_s >= self._stop_s:
            return False
        if (wait_s := time_s - self._now_s()) > 0:
            with suppress(TimeoutError):
                async with asyncio.timeout(wait_s):
                    await self._stop.wait()
        return not self._stop.is_set()
