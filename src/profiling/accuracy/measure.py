"""Ask one model every query, one at a time. An interrupted measurement goes on where it stopped."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from cascade.errors import InputError
from cascade.files import digest, write_json
from cascade.serving.replay.client import Client, Endpoint, connect
from cascade.serving.server import LiveEngine
from profiling.accuracy.lookups import Query, Workload, make_queries, token_counter
from profiling.accuracy.outcomes import PROFILE_FILE, Manifest, Outcome, write_measurement
from profiling.live import profile_engine


def measure(server: Endpoint | LiveEngine, workload: Workload, folder: Path) -> None:
    """A LiveEngine is started here, and also profiled."""
    queries = list(make_queries(workload, token_counter(workload.tokenizer)))
    model = str(server.model) if isinstance(server, Endpoint) else server.server.model
    folder.mkdir(parents=True, exist_ok=True)
    # Other settings give other answers and times, so they get a journal of their own.
    journal = folder / f"journal-{digest(server, workload.max_output_tokens)}.log"

    def ask_at(endpoint: Endpoint) -> None:
        done = _read_journal(journal)
        missing = [query for query in queries if query not in done]
        print(f"{model}: {len(missing)} of {len(queries)} queries are left", flush=True)
        if missing:
            asyncio.run(_ask_all(endpoint, missing, workload.max_output_tokens, journal))

    if isinstance(server, Endpoint):
        ask_at(server)
        source = "measured on an OpenAI-compatible endpoint"
        (folder / PROFILE_FILE).unlink(missing_ok=True)
    else:
        profile = profile_engine(server, workload.seed, folder, lambda url: ask_at(Endpoint(url, model)))
        write_json(folder / PROFILE_FILE, profile)
        source = profile.provenance.source
    manifest = Manifest(model=model, source=source, date=str(datetime.now(UTC).date()), workload=workload)
    outcomes = _read_journal(journal)
    write_measurement(folder, manifest, [outcomes[query] for query in queries])


async def _ask_all(endpoint: Endpoint, queries: list[Query], max_output_tokens: int, journal: Path) -> None:
    async with connect(endpoint) as client:
        await client.send({"prompt": "A server's first request is slow.", "max_tokens": 2}, {})
        for query in queries:
            outcome = await _ask(client, query, max_output_tokens)
            with journal.open("ab") as file:
                # The line break goes first, to close a line that an interruption cut short.
                file.write(b"\n" + msgspec.json.encode(outcome))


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


def _read_journal(journal: Path) -> dict[Query, Outcome]:
    outcomes = []
    for line in journal.read_bytes().splitlines() if journal.exists() else ():
        with suppress(ValueError):
            outcomes.append(msgspec.json.decode(line, type=Outcome))
    return {outcome.query(): outcome for outcome in outcomes}
