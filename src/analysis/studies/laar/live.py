"""The closed loop through a running router, and the replay of the same requests beside it."""

import asyncio
import uuid
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from random import Random
from typing import Any
from urllib.parse import unquote

import msgspec
import pandas as pd

from analysis.studies.laar.attempts import Attempt, read_attempts
from analysis.studies.laar.design import Retries
from analysis.studies.laar.experiments import FCFS
from analysis.studies.laar.fleet import Fleet
from analysis.studies.laar.metrics import by_request
from analysis.studies.laar.replay import Rules, replay
from cascade.errors import InputError
from cascade.files import FORMAT_VERSION, read_json, write_json
from cascade.live.client import Client, Endpoint, connect
from cascade.policy.laar import RANKS
from cascade.results.csvs import write_csv
from cascade.router.fitted import Fitted
from cascade.router.request import MODEL_HEADER, SESSION_HEADER, TRIED_HEADER
from profiling.accuracy.fit import fit_laar
from profiling.accuracy.lookups import Query
from profiling.accuracy.outcomes import read_measurements

RUN_FILE, ATTEMPTS_FILE = "run.json", "attempts.csv"
_ORDERS = 20  # replays in other orders, to show how much the mean moves by chance


class LiveRun(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    date: str
    design: Retries
    fitted: Fitted
    queries: list[Query]  # by request_id


def record(design: Retries, folder: Path) -> None:
    """Send held-out queries through a running router, and write their attempts into `folder`.

    The router must run with the fit of `design.measurements`, and with `design.alpha`.
    """
    if design.live.router not in RANKS:
        raise InputError(f"unknown router {design.live.router!r}; choose from {', '.join(RANKS)}")
    measurements = read_measurements(Path(design.measurements))
    fitted, first = fit_laar(measurements), next(iter(measurements.values()))
    held_out = [outcome.query() for outcome in first.of("evaluation")]
    queries = Random(design.seed).sample(held_out, min(design.live.requests, len(held_out)))
    log = asyncio.run(_closed_loop(design, queries, first.manifest.workload.max_output_tokens))
    write_csv(folder / ATTEMPTS_FILE, pd.DataFrame(log))
    date = str(datetime.now(UTC).date())
    write_json(folder / RUN_FILE, LiveRun(date=date, design=design, fitted=fitted, queries=queries))


def check(fleet: Fleet, folder: Path) -> dict[str, Any]:
    """Replay the live run in `folder`, and return the means of both.

    The replay has the models that answered in the live run, and the coefficients that routed it.
    """
    run, live = read_json(folder / RUN_FILE, LiveRun), read_attempts(folder / ATTEMPTS_FILE)
    models = {model.name: model for model in fleet.models if model.name in set(live.model)}
    if set(models) != set(live.model) or not set(run.queries) <= set(fleet.held_out()):
        raise InputError(f"{folder} has a model or a query that was not measured; record it again")
    fleet, design = Fleet(list(models.values()), run.fitted), run.design
    rules = Rules(design.live.router, FCFS, design.max_attempts, design.alpha, design.seed)

    def replayed(queries: list[Query]) -> dict[str, float]:
        return _means(replay(fleet, rules, queries, [0.0] * design.in_flight))

    sides = {"live": _means(live), "replayed": replayed(run.queries)}
    reordered_s = [
        replayed(Random(seed).sample(run.queries, len(run.queries)))["mean_ttca_s"] for seed in range(_ORDERS)
    ]
    recorded = [
        models[model].measurement.outcomes[run.queries[int(request)]].correct
        for model, request in zip(live.model, live.request_id, strict=True)
    ]
    return {
        "router": design.live.router,
        "models": list(models),
        "requests": len(run.queries),
        **sides,
        "mean_ttca_error": sides["replayed"]["mean_ttca_s"] / sides["live"]["mean_ttca_s"] - 1,
        "reordered_mean_ttca_s": [min(reordered_s), max(reordered_s)],
        "differing_outcomes": int((live.correct != recorded).sum()),
    }


def _means(attempts: pd.DataFrame) -> dict[str, float]:
    requests = by_request(attempts)
    return {
        "mean_ttca_s": float(requests.ttca_s.mean()),
        "success_rate": float(requests.correct.mean()),
        "attempts": len(attempts),
    }


async def _closed_loop(design: Retries, queries: list[Query], max_output_tokens: int) -> list[Attempt]:
    log: list[Attempt] = []

    async def until_correct(client: Client, request: int, query: Query) -> None:
        # As in a replay, only the request's own retries hit its prefix.
        fields = query.request(max_output_tokens) | {"cache_salt": uuid.uuid4().hex}
        tried: list[str] = []
        headers: dict[str, str] = {}
        while len(tried) < design.max_attempts:
            reply = await client.send(fields, headers)
            if reply.error or MODEL_HEADER not in reply.headers:
                raise InputError(f"{design.live.url}: {reply.error or 'this is not `cascade route`'}")
            tried.append(reply.headers[MODEL_HEADER])
            correct = query.is_correct(reply.text)
            log.append(
                Attempt(request, len(tried), unquote(tried[-1]), reply.last_token_s - reply.sent_s, correct)
            )
            if correct:
                return
            headers = {TRIED_HEADER: ",".join(tried), SESSION_HEADER: reply.headers.get(SESSION_HEADER, "")}

    async def keep_asking(client: Client, remaining: Iterator[tuple[int, Query]]) -> None:
        for request, query in remaining:
            await until_correct(client, request, query)

    remaining = enumerate(queries)
    async with connect(Endpoint(design.live.url, model="any")) as client:  # the router names the model
        await asyncio.gather(*(keep_asking(client, remaining) for _ in range(design.in_flight)))
    return log
