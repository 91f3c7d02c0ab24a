"""Sends requests to a server, in an open loop or a closed one."""

import asyncio
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from cascade.live.client import Client, Endpoint, Reply, connect

# A long prompt takes milliseconds to build, and many requests can be free to go at once.
_BUILT_AHEAD = 128


class Arrival(NamedTuple):
    due_s: float
    prompt: list[int]
    output_tokens: int
    xargs: Mapping[str, object]


class Sent(NamedTuple):
    zero_s: float  # on the monotonic clock of the replies, the moment that `due_s` and `arrival_s` count from
    arrival_s: list[float]  # when each request was free to go
    replies: list[Reply]


def send_all(
    endpoint: Endpoint,
    arrivals: Iterable[Arrival],
    concurrency: int | None = None,
    on_reply: Callable[[], object] = lambda: None,
) -> Sent:
    """Send each request when it is due, the first at once, and return when all have ended.

    With `concurrency`, each request after that many also waits, in order, for another to end or fail.
    `arrivals` must be in order of time, and not empty. Only a few are taken from it ahead of their turn.
    """

    async def run() -> Sent:
        async with connect(endpoint) as client:
            return await _send_all(client, iter(arrivals), concurrency, on_reply)

    return asyncio.run(run())


async def _send_all(
    client: Client, arrivals: Iterator[Arrival], concurrency: int | None, on_reply: Callable[[], object]
) -> Sent:
    built: asyncio.Queue[Arrival | None] = asyncio.Queue(_BUILT_AHEAD)
    ends_s: asyncio.Queue[float] = asyncio.Queue()  # of the requests whose place no other has taken yet
    first = next(arrivals)
    for each in (first, *islice(arrivals, _BUILT_AHEAD - 1)):
        built.put_nowait(each)
    zero_s = time.monotonic() - first.due_s

    async def build_rest() -> None:
        for arrival in arrivals:
            await built.put(arrival)
            await asyncio.sleep(0)  # lets requests go and tokens come between two prompts
        await built.put(None)

    async def send(arrival: Arrival) -> Reply:
        reply = await client.complete(arrival.prompt, arrival.output_tokens, arrival.xargs)
        ends_s.put_nowait(time.monotonic() - zero_s)
        on_reply()
        return reply

    arrival_s: list[float] = []
    tasks = []
    async with asyncio.TaskGroup() as group:
        group.create_task(build_rest())
        while arrival := await built.get():
            free_s = arrival.due_s
            if concurrency and len(arrival_s) >= concurrency:
                free_s = max(free_s, await ends_s.get())
            if (wait_s := zero_s + free_s - time.monotonic()) > 0:
                await asyncio.sleep(wait_s)
            arrival_s.append(free_s)
            tasks.append(group.create_task(send(arrival)))
    return Sent(zero_s, arrival_s, [task.result() for task in tasks])
