"""The folder that `cascade replay` writes."""

from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cascade.config.schema import LoadConfig
from cascade.errors import InputError
from cascade.files import read_json
from cascade.results.result import TRACE_FILE
from cascade.traces.load import follows_replies
from cascade.traces.store import load_trace
from cascade.traces.trace import Trace
from profiling.benchmarks.run import (
    OWN_TIMES,
    PassedOver,
    Request,
    Run,
    Workload,
    failure_notes,
    from_requests,
    load_of,
)
from profiling.calibration.point import Point

FILES = ("summary.json", "manifest.json", "requests.parquet")
_COLUMNS = (
    "arrival_s",
    "input_tokens",
    "output_tokens",
    "ttft_s",
    "tpot_s",
    "e2e_s",
    "status",
    "cached_tokens",
)


class _Server(msgspec.Struct):
    model: str | None = None


class _TraceLabels(msgspec.Struct):
    stored: bool = False


class _Manifest(msgspec.Struct):
    server: _Server | None = None
    load: LoadConfig = OWN_TIMES
    trace: _TraceLabels = msgspec.field(default_factory=_TraceLabels)


def is_result(folder: Path) -> bool:
    return all((folder / name).is_file() for name in FILES)


def read(name: str, folder: Path, workload: Workload) -> Run:
    manifest = read_json(folder / "manifest.json", _Manifest)
    if manifest.server is None:
        raise PassedOver("it was simulated, not measured")
    try:
        table = pq.read_table(folder / "requests.parquet", columns=list(_COLUMNS))
    except pa.ArrowException as error:
        raise InputError(f"{folder / 'requests.parquet'}: {error}") from error
    sent_s, inputs, outputs, ttft_s, tpot_s, e2e_s, status, cached = (
        table[each].to_numpy() for each in _COLUMNS
    )
    rows = np.flatnonzero(status == "completed")
    rows = rows[np.argsort(sent_s[rows], kind="stable")]
    columns = (sent_s, inputs, outputs, ttft_s, tpot_s, sent_s + e2e_s)
    requests = [*map(Request, *(column[rows].tolist() for column in columns))]
    load = load_of(manifest.load.concurrency, manifest.load.rate_rps)
    warm_at_s = sent_s.min(initial=np.inf) + manifest.load.warmup_s
    point = from_requests(name, requests, load, Workload() if manifest.trace.stored else workload, warm_at_s)
    notes = failure_notes(len(status) - len(rows), len(rows))
    if manifest.trace.stored:
        if len(sent := load_trace(folder / TRACE_FILE)) != len(status):
            raise PassedOver(f"its {TRACE_FILE} has {len(sent):,} requests, and its result {len(status):,}")
        point = _with_trace(point, sent.take(rows), manifest.load)
    elif not workload.shared_prefix_tokens and (share := np.nansum(cached[rows]) / inputs[rows].sum()):
        notes.append(
            f"the server reused {share:.0%} of its prompts' tokens, but with no {TRACE_FILE} they share none"
        )
    return Run(point, manifest.server.model, notes)


def _with_trace(point: Point, sent: Trace, load: LoadConfig) -> Point:
    """Give the point the prefixes and sessions that were sent.

    A turn that followed a reply keeps its measured time, unless the simulated reply is later. Recycling the
    sessions again would send other requests than those that were measured.
    """
    trace = replace(point.trace, tree=sent.tree, conversation=sent.conversation)
    if not follows_replies(sent, load):
        return point._replace(trace=trace)
    turns = sent.turns and sent.turns._replace(think_s=np.full_like(sent.turns.think_s, np.nan))
    return point._replace(
        trace=replace(trace, turns=turns), load=LoadConfig(speedup=1.0, turns="after_reply")
    )
