"""Runs a simulation again with the event log on, and sorts the log by instance and request."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cascade.explain.decisions import decisions
from cascade.explain.phases import spans
from cascade.explain.recording import Life, Recording, Sample, Step, Track, Transfer
from cascade.explain.rerun import Rerun
from cascade.policy.tiers import TIER_1, TIER_2
from cascade.sim import log
from cascade.sim.engine import Engine
from cascade.sim.log import Event, LogFilter
from cascade.sim.recycling import run_load, sent_rows
from cascade.traces.trace import Trace

_LACKS = {log.NO_SLOT: "no slot for its tier", log.NO_HBM: "no room in HBM"}
_LINKS = {log.DRAM_READ: "DRAM", log.NVME_READ: "NVMe"}
_ROUNDING_S = 1e-6


def record(run: Rerun, instances: Sequence[int], start_s: float, end_s: float) -> Recording:
    """What these instances and their requests did from `start_s` to `end_s`, inclusive."""
    rows, (trace, sent) = run.result.requests, _as_run(run)
    prefiller = rows.prefill_instance.to_numpy() if "prefill_instance" in rows else np.full(len(rows), -1)
    alive = (rows.arrival_s <= end_s) & (rows.arrival_s + rows.e2e_s + _ROUNDING_S >= start_s)
    followed = np.flatnonzero(alive & (rows.instance.isin(instances) | np.isin(prefiller, instances)))
    logged = LogFilter(instances, start_s, sent[followed].tolist(), loads=True)
    engine = Engine.from_config(run.config, run.system, trace, run.slos, logged)
    steps, loads, events = engine.run(math.nextafter(end_s, math.inf)).log()
    events["request"] = np.searchsorted(sent, events["request"])  # from the engine's rows to the result's
    pulled_from = np.where(events["kind"] == log.PULL, prefiller[events["request"]], -1)
    links = _LINKS | ({log.PULL: "KV"} if run.config.cluster.prefill_instances else {})
    deadline_s = (rows.arrival_s + rows.ttft_slo_s).to_numpy()
    tracks = {}
    for index in instances:
        own = list(_rows(events[(events["instance"] == index) | (pulled_from == index)]))
        tracks[index] = Track(
            _steps(list(_rows(steps[steps["instance"] == index])), own, start_s),
            _samples(list(_rows(loads[loads["instance"] == index])), start_s),
            _transfers(own, links, start_s),
            _lives(own, deadline_s, prefiller, start_s, end_s),
        )
    return Recording(start_s, end_s, tracks)


def _as_run(run: Rerun) -> tuple[Trace, NDArray[np.int64]]:
    """The trace that the engine ran, and its row for each of the result's. Only a run tells how often it recycles."""
    if not run.config.load.duration_s:
        return run.trace, np.arange(len(run.trace))
    engine, trace = run_load(run.config, run.system, run.trace, run.slos)
    return trace, sent_rows(engine)


def _rows(array: NDArray[Any]) -> Iterator[Any]:
    """Rows with plain Python numbers, which are much faster to read than NumPy's."""
    return (SimpleNamespace(**dict(zip(array.dtype.names or (), row, strict=True))) for row in array.tolist())


def _steps(logged: list[log.Step], events: list[Event], start_s: float) -> list[Step]:
    chunks: dict[float, dict[int, int]] = defaultdict(dict)
    for event in events:
        if event.kind == log.CHUNK:
            chunks[event.time_s][event.request] = event.tokens
    steps = []
    # An arrival may cut an idle spell short, so each ends where the next step starts.
    for row, next_s in zip(logged, [*(row.start_s for row in logged[1:]), math.inf], strict=False):
        lacks = {TIER_1: row.tier1_lacks, TIER_2: row.tier2_lacks}
        lacking = {tier: _LACKS[lack] for tier, lack in lacks.items() if lack}
        times_s = max(row.start_s, start_s), max(row.compute_start_s, start_s), min(row.end_s, next_s)
        if times_s[-1] > start_s:
            own_chunks = chunks[row.start_s] if row.prefill_tokens else {}
            steps.append(Step(*times_s, row.decodes, own_chunks, lacking, row.planned_s))
    return steps


def _samples(loads: list[log.Load], start_s: float) -> list[Sample]:
    """The first one is of the window's start. An instance is empty until its first request arrives."""
    samples = [Sample(start_s, 0, 0, 0, 0, 0.0, 0.0)]
    for load in loads:
        sample = Sample(*(getattr(load, name) for name in Sample._fields))
        if sample.time_s <= start_s:
            samples[0] = sample._replace(time_s=start_s)
        else:
            samples.append(sample)
    return samples


def _transfers(events: list[Event], links: dict[int, str], start_s: float) -> dict[str, list[Transfer]]:
    return {
        name: [
            Transfer(max(event.start_s, start_s), event.end_s, {event.request: event.tokens})
            for event in events
            if event.kind == kind and event.end_s > start_s
        ]
        for kind, name in links.items()
    }


def _lives(
    events: list[Event], deadline_s: NDArray[Any], prefiller: NDArray[Any], start_s: float, end_s: float
) -> dict[int, Life]:
    by_request: dict[int, list[Event]] = defaultdict(list)
    for event in events:
        by_request[event.request].append(event)
    lives = {}
    for r, own in by_request.items():
        said = decisions(own, float(deadline_s[r]), int(prefiller[r]))
        lives[r] = Life(spans(own, start_s, end_s), [each for each in said if each.time_s >= start_s])
    return {r: life for r, life in lives.items() if life.spans or life.decisions}
