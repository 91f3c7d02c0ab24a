"""Sends a trace's requests to a server, and gathers the replies."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from cascade.config.schema import LoadConfig
from cascade.errors import InputError
from cascade.live.client import Endpoint, Reply, connect
from cascade.live.client_load import Stalls, allow_open_files, watching_stalls
from cascade.live.prompts import Prompts
from cascade.live.sender import send_all
from cascade.results.slo import Slo
from cascade.sim.recycling import MAX_REQUESTS
from cascade.traces.load import Schedule, passes_for, schedule
from cascade.traces.trace import Trace

# Failures take no time, so a closed loop would spin on a dead server. It gives up after a pass of them, or this many.
_MIN_FAILURES = 100


class Traffic(NamedTuple):
    trace: Trace  # repeated, as often as it was recycled
    rows: NDArray[np.int64]  # of that trace, which were sent
    arrival_s: NDArray[np.float64]  # when each of those was free to go
    replies: list[Reply]
    zero_s: float  # on the clock of the replies, the moment that `arrival_s` counts from
    replies_without_ids: int  # that later prompts should have held
    gave_up_after: int  # the failures in a row that ended the recycling, or 0
    stalls: Stalls  # of the client, on the clock of the replies
    client_limit: str | None  # what stopped the run, if this machine could send no more


async def run_traffic(
    endpoint: Endpoint, trace: Trace, slos: Sequence[Slo], load: LoadConfig, seed: int
) -> Traffic:
    xargs = [{"slo_class": c, "ttft_slo_s": slo.ttft_s} for c, slo in zip(trace.classes, slos, strict=True)]
    planned, prompts = _schedule(trace, load, seed), Prompts(trace, seed)
    sessions = int(trace.conversation.max()) + 1
    replies: dict[int, Reply] = {}
    without_ids = failures = gave_up_after = 0
    client_limit, stop = None, asyncio.Event()

    async def send(row: int) -> None:
        nonlocal without_ids, failures, client_limit
        (number, r), is_reused = divmod(row, len(trace)), prompts.is_reply_reused(row)
        tenant = {} if trace.tenant_id is None else {"tenant": trace.tenants[trace.tenant_id[r]]}
        reply = await client.complete(
            prompts.build(row),
            max(int(trace.output_tokens[r]), 1),
            xargs[trace.class_id[r]] | tenant,
            session_id=f"{seed}-{number * sessions + trace.conversation[r]}",
            with_token_ids=is_reused,
        )
        if reply.hit_client_limit:
            client_limit = (
                f"the client reached a limit of its own machine, such as `ulimit -n`, and could not send "
                f"a request: {reply.error}"
            )
            stop.set()
            return
        replies[row] = reply
        failures = failures + 1 if reply.error else 0
        if is_reused and not reply.error:
            without_ids += not reply.token_ids
            prompts.add_reply(row, reply.token_ids)
        reply.token_ids.clear()
        progress.update()

    def recycles() -> bool:
        nonlocal gave_up_after
        if load.duration_s is None or not load.ignores_times:
            return False
        gave_up_after = failures if failures >= max(len(trace), _MIN_FAILURES) else 0
        return not gave_up_after

    allow_open_files()
    async with connect(endpoint) as client, watching_stalls() as stalls:
        with tqdm(total=None if load.duration_s else len(trace), unit=" requests", disable=None) as progress:
            zero_s, arrival_s = await send_all(planned, load.concurrency, send, recycles, stop)
    if not replies:
        raise InputError(client_limit or "no request is due within load.duration_s")
    rows = sorted(replies)
    return Traffic(
        trace.repeated(rows[-1] // len(trace) + 1),
        np.array(rows),
        np.array([arrival_s[row] for row in rows]),
        [replies[row] for row in rows],
        zero_s,
        without_ids,
        gave_up_after,
        stalls,
        client_limit,
    )


def _schedule(trace: Trace, load: LoadConfig, seed: int) -> Schedule:
    """That of one pass, unless a rate gives each pass times of its own."""
    if not (load.rate_rps and load.duration_s):
        return schedule(trace, load, seed)
    passes = passes_for(trace, load)
    if passes * len(trace) > MAX_REQUESTS:
        raise InputError(f"load.rate_rps for load.duration_s would take over {MAX_REQUESTS:,} requests")
    return schedule(trace.repeated(passes), load, seed)
