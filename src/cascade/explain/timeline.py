"""A recording in Chrome's Trace Event format, which Perfetto opens. An instance is a process."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec

from cascade.config.schema import ClusterConfig
from cascade.explain.recording import Life, Recording, Sample, Track
from cascade.explain.rerun import Rerun
from cascade.files import FORMAT_VERSION, write_text

Event = dict[str, Any]

_THREADS = {"steps": 1, "NVMe link": 2, "DRAM link": 3, "KV link": 4, "decisions": 5}
_COUNTERS = {
    "tier1": "queue: Tier 1",
    "tier2": "queue: Tier 2",
    "staging": "queue: staging",
    "running": "running",
    "hbm_held": "HBM share: held",
    "hbm_cached": "HBM share: cached",
}
_FACTS = [
    "class",
    "session",
    "turn",
    "input_tokens",
    "output_tokens",
    "ttft_s",
    "ttft_slo_s",
    "met_slo",
    "cause",
]


def write_timeline(path: Path, recording: Recording, run: Rerun) -> None:
    events = []
    for index, track in recording.tracks.items():
        rows = run.result.requests[_FACTS].iloc[list(track.lives)].to_dict("records")
        own = [
            *_names(_process(index, run.config.cluster), track),
            *_slices(track, recording.end_s),
            *_counters(track.samples),
        ]
        for (r, life), facts in zip(track.lives.items(), rows, strict=True):
            own += _request(r, life, {str(key): value for key, value in facts.items() if value == value})
        # Perfetto keeps id 0 for the kernel, and takes a thread's id to be unique in the whole file.
        pid = (index + 1) * (len(_THREADS) + 1)
        events += [event | {"pid": pid, "tid": pid + event.get("tid", 0)} for event in own]
    about = {key: run.result.summary[key] for key in ("model", "policy", "synthetic", "source")}
    content = {"format_version": FORMAT_VERSION, "metadata": about, "traceEvents": events}
    write_text(path, msgspec.json.encode(content).decode())


def _us(time_s: float) -> int:
    """Whole numbers, since Perfetto drops a slice that overlaps its neighbour by a rounding error."""
    return round(time_s * 1e6)


def _process(index: int, cluster: ClusterConfig) -> str:
    kind = "prefiller" if index >= cluster.instances else "decoder"
    return f"{kind if cluster.prefill_instances else 'instance'} {index}"


def _names(process: str, track: Track) -> Iterator[Event]:
    yield {"ph": "M", "name": "process_name", "args": {"name": f"{process}, pid"}}
    for name in ("steps", *(f"{link} link" for link in track.transfers), "decisions"):
        yield {"ph": "M", "name": "thread_name", "tid": _THREADS[name], "args": {"name": name}}


def _slices(track: Track, last_s: float) -> Iterator[Event]:
    def cut(thread: str, name: str, start_s: float, end_s: float, **args: object) -> Iterator[Event]:
        if (duration := _us(min(end_s, last_s)) - _us(start_s)) > 0:
            yield {
                "ph": "X",
                "name": name,
                "tid": _THREADS[thread],
                "ts": _us(start_s),
                "dur": duration,
                "args": args,
            }

    for step in track.steps:
        yield from cut("steps", "stall", step.start_s, step.compute_start_s)
        if name := " + ".join(["prefill"] * bool(step.chunks) + ["decode"] * bool(step.decodes)):
            work = {"decodes": step.decodes, "prefill_tokens_by_request": step.chunks}
            yield from cut("steps", name, step.compute_start_s, step.end_s, **work)
    for link, transfers in track.transfers.items():
        for start_s, end_s, tokens in transfers:
            name = "pull" if link == "KV" else "restore"
            yield from cut(f"{link} link", name, start_s, end_s, tokens_by_request=tokens)


def _counters(samples: list[Sample]) -> Iterator[Event]:
    last_at_each_time = list({_us(sample.time_s): sample for sample in samples}.items())
    for field, name in _COUNTERS.items():
        points = [(ts, round(getattr(sample, field), 3)) for ts, sample in last_at_each_time]
        for (_, before), (ts, value) in pairwise([(0, None), *points]):
            if value != before:
                yield {"ph": "C", "name": name, "ts": ts, "args": {"": value}}


def _request(r: int, life: Life, facts: dict[str, Any]) -> Iterator[Event]:
    """Its phases nest in one slice. Perfetto packs those of one name into shared lanes."""
    if not life.spans:
        return

    def event(kind: str, name: str, time_s: float, **args: object) -> Event:
        return {
            "ph": kind,
            "name": name,
            "cat": "request",
            "id2": {"local": r},
            "ts": _us(time_s),
            "args": args,
        }

    verdict = "met SLO" if facts["met_slo"] else "missed SLO"
    yield event("b", verdict, life.spans[0].start_s, request=r, **facts)
    for phase, start_s, end_s in life.spans:
        yield event("b", f"{phase} #{r}", start_s)
        yield event("e", f"{phase} #{r}", end_s)
    yield event("e", verdict, life.spans[-1].end_s)
    for decision in life.decisions:
        detail = {"detail": decision.detail, "budget_s": decision.budget_s}
        yield {
            "ph": "i",
            "name": f"{decision.action} #{r}",
            "tid": _THREADS["decisions"],
            "ts": _us(decision.time_s),
            "args": detail,
        }
