"""Each request leaves at its own time, however many are still unanswered."""

import asyncio
import time
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from cascade.live.client import Endpoint, Reply, connect


class Arrival(NamedTuple):
    time_s: float  # after the start
    prompt: list[int]
    output_tokens: int
    xargs: Mapping[str, object]


def send_all(endpoint: Endpoint, arrivals: Iterable[Arrival]) -> tuple[float, list[Reply]]:
    """Returns when it started, and a reply an arrival."""
    return asyncio.run(_send_all(endpoint, arrivals))


async def _send_all(endpoint: Endpoint, arrivals: Iterable[Arrival]) -> tuple[float, list[Reply]]:
    async with connect(endpoint) as client, asyncio.TaskGroup() as group:
        start_s, tasks = time.monotonic(), []
        for time_s, prompt, output_tokens, xargs in arrivals:
            await asyncio.sleep(start_s + time_s - time.monotonic())
            tasks.append(group.create_task(client.complete(prompt, output_tokens, xargs)))
            await asyncio.sleep(0)  # lets it go before the next prompt is built
    return start_s, [task.result() for task in tasks]
