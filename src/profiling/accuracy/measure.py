"""Ask one model every query. An interrupted measurement goes on where it stopped."""

import asyncio
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from cascade.errors import InputError
from cascade.files import write_json
from cascade.live.client import Client, Endpoint, connect
from cascade.live.server import LiveEngine
from profiling.accuracy.lookups import Query, Workload, make_queries, token_counter
from profiling.accuracy.outcomes import (
    MANIFEST_FILE,
    PROFILE_FILE,
    Manifest,
    Measurement,
    Outcome,
    read_measurement,
    write_measurement,
)
from profiling.live import profile_engine


def measure(server: Endpoint | LiveEngine, workload: Workload, in_flight: int, folder: Path) -> None:
    """Ask the queries that `folder` has no outcome for, and store each there. A LiveEngine is started and profiled."""
    model = str(server.model) if isinstance(server, Endpoint) else server.server.model
    manifest = Manifest(model=model, date=str(datetime.now(UTC).date()), workload=workload)
    so_far = Measurement(folder, manifest, _earlier_outcomes(folder, manifest))
    queries = make_queries(workload, token_counter(workload.tokenizer))
    missing = [query for query in queries if query not in so_far.outcomes]
    print(f"{model}: {len(so_far.outcomes)} queries are done, and {len(missing)} left", flush=True)

    def ask_at(endpoint: Endpoint) -> None:
        asyncio.run(_ask_all(endpoint, missing, in_flight, so_far))

    if isinstance(server, Endpoint):
        if missing:
            ask_at(server)
    elif missing or not (folder / PROFILE_FILE).exists():
        profile = profile_engine(server, workload.seed, folder, lambda url: ask_at(Endpoint(url, model)))
        write_json(folder / PROFILE_FILE, profile)


def _earlier_outcomes(folder: Path, wanted: Manifest) -> dict[Query, Outcome]:
    """Read what `folder` holds. More queries, languages or lengths may be added, and any other change is refused."""
    if not (folder / MANIFEST_FILE).exists():
        return {}
    _, found, outcomes = read_measurement(folder)
    pairs = {"model": (found.model, wanted.model)} | {
        key: (getattr(found.workload, key), getattr(wanted.workload, key))
        for key in ("tokenizer", "timed_queries", "max_output_tokens", "seed")
    }
    for key, (old, new) in pairs.items():
        if old != new:
            raise InputError(
                f"{folder} was measured with {key} {old}, not {new}: move it, or name another run"
            )
    return outcomes


async def _ask_all(endpoint: Endpoint, queries: list[Query], in_flight: int, so_far: Measurement) -> None:
    async def keep_asking(client: Client, remaining: Iterator[Query]) -> None:
        for query in remaining:
            so_far.outcomes[query] = await _ask(client, query, so_far.manifest.workload.max_output_tokens)
            write_measurement(so_far)

    async with connect(endpoint) as client:
        await client.send({"prompt": "A server's first request is slow.", "max_tokens": 2}, {})
        await keep_asking(client, (query for query in queries if query.timed))
        untimed = (query for query in queries if not query.timed)
        await asyncio.gather(*(keep_asking(client, untimed) for _ in range(in_flight)))


async def _ask(client: Client, query: Query, max_output_tokens: int) -> Outcome:
    reply = await client.send(query.request(max_output_tokens), {})
    if reply.error:  # not a wrong answer, so it is not recorded as one
        raise InputError(f"{client.model} failed a query of {query.length_tokens} tokens: {reply.error}")
    return Outcome(
        **msgspec.structs.asdict(query),
        input_tokens=reply.input_tokens or query.length_tokens,
        output_tokens=max(reply.output_tokens, 1),
        ttft_s=round(reply.first_token_s - reply.sent_s, 6),
        latency_s=round(reply.last_token_s - reply.sent_s, 6),
        correct=query.is_correct(reply.text),
        answer=reply.text,
    )
