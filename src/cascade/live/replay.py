"""One run of a trace against a live server, in the form that a simulation's result has."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import msgspec
import numpy as np

from cascade.config.schema import LoadConfig
from cascade.files import FORMAT_VERSION, digest
from cascade.live.client import Endpoint
from cascade.live.client_load import stalled_s
from cascade.live.notes import client_notes, reply_notes
from cascade.live.traffic import Traffic, run_traffic
from cascade.results.causes import MET, Columns
from cascade.results.metrics import against_slos, latencies
from cascade.results.result import FAILED, Result, with_trace
from cascade.results.sessions import load_notes, session_columns, summarize_load
from cascade.results.slo import Slo, by_name, by_request
from cascade.results.versions import versions
from cascade.traces.trace import Trace

# What only the engine knows. These columns are null, and the summary has none of these keys.
_UNSEEN_TIMES = ("idle_ttft_s", "queue_s", "restore_s", "preemption_s", "prefill_s")
_UNSEEN_COUNTS = ("instance", "tier", "preemptions", "restored_tokens", "nvme_tokens")
_UNSEEN_KEYS = ("tier2_", "violations_", "preemptions", "restored_tokens", "nvme_tokens")


def replay(
    endpoint: Endpoint,
    trace: Trace,
    slos: Sequence[Slo],
    load: LoadConfig,
    seed: int,
    *,
    stored: bool = False,
) -> Result:
    """Send the trace under `load`, and score the replies against `slos`, which is by class id.

    With `stored`, the result also writes the requests that were sent as a trace, for `cascade calibrate`.
    If this machine can send no more, the result is of the requests so far, and its summary has `client_limit`.
    """
    started = datetime.now(UTC).isoformat(timespec="seconds")
    traffic = asyncio.run(run_traffic(endpoint, trace, slos, load, seed))
    columns = _columns(slos, traffic)
    notes = [*client_notes(traffic, columns), *reply_notes(traffic)]
    if traffic.client_limit:  # or its rates would be over a time in which nothing was sent
        load = msgspec.structs.replace(load, duration_s=None)
    if (
        traffic.arrival_s.max() < traffic.arrival_s.min() + load.warmup_s
    ):  # an error would lose the measurements
        notes.append(
            f"No request was sent after load.warmup_s={load.warmup_s:g}, so the summary has them all."
        )
        load = msgspec.structs.replace(load, warmup_s=0.0)
    summary = {
        "format_version": FORMAT_VERSION,
        "trace": trace.name,
        "speedup": load.speedup,
        "concurrency": load.concurrency,
        "rate_rps": load.rate_rps,
        "synthetic": trace.synthetic,
        "source": f"Measured on a live server, with {trace.label}",
        **_summarize(columns, traffic, load),
        "slo": by_name(slos, trace),
    }
    manifest = {
        "format_version": FORMAT_VERSION,
        "started": started,
        "server": msgspec.to_builtins(endpoint),
        "load": msgspec.to_builtins(load),
        "seed": seed,
        "trace": trace.provenance(),
        "notes": [*notes, *load_notes(summary)],
        "versions": versions(),
    }
    result = Result(summary, manifest, columns, trace.classes, _tenants=trace.tenants)
    return with_trace(result, _as_sent(traffic)) if stored else result


def _as_sent(traffic: Traffic) -> Trace:
    """A row for each of the result's. It shows replies as reused only if the prompts did hold them."""
    trace = traffic.trace
    if traffic.replies_without_ids:
        trace = replace(trace, tree=replace(trace.tree, reply_leaf=None))
    return trace.take(traffic.rows)


def _columns(slos: Sequence[Slo], traffic: Traffic) -> Columns:
    """Latencies count from when a request was sent, since the server cannot help a late client."""
    trace, rows, arrival_s, replies = traffic.trace, traffic.rows, traffic.arrival_s, traffic.replies
    failed = np.array([reply.error is not None for reply in replies])
    times_s = np.array([(r.sent_s, r.first_token_s, r.last_token_s) for r in replies]).T
    sent_s, (first_token_s, finish_s) = times_s[0], np.where(failed, np.nan, times_s[1:])
    outputs = np.where(failed, trace.output_tokens[rows], [reply.output_tokens for reply in replies])
    times, targets_s = latencies(sent_s, first_token_s, finish_s, outputs), by_request(slos, trace)[:, rows]
    scores = against_slos(times, *targets_s)
    # The best that the server can have done, if each of the client's stalls delayed the request in full.
    waiting_s, reading_s = (stalled_s(traffic.stalls, *ends) for ends in (times_s[:2], times_s[1:]))
    best = latencies(sent_s + waiting_s, first_token_s, finish_s - reading_s, outputs)
    cached = np.array([reply.cached_tokens for reply in replies], np.float64)
    return {
        "arrival_s": arrival_s,
        "class_id": trace.class_id[rows],
        "input_tokens": trace.input_tokens[rows],
        "output_tokens": outputs,
        "rejected": np.where(failed, FAILED, 0),
        **times,
        "cached_tokens": np.ma.array(np.nan_to_num(cached), np.int64, mask=np.isnan(cached)),
        **scores,
        **{name: np.ma.array(np.zeros(len(rows)), mask=True) for name in _UNSEEN_TIMES},
        **{name: np.ma.array(np.zeros(len(rows), np.int64), mask=True) for name in _UNSEEN_COUNTS},
        "cause_id": np.full(len(rows), MET),
        **{name: values[rows] for name, values in session_columns(trace).items()},
        "send_lag_s": sent_s - traffic.zero_s - arrival_s,
        "client_miss": against_slos(best, *targets_s)["met_slo"] & ~scores["met_slo"],
        "text_digest": np.array([None if reply.error else digest(reply.text) for reply in replies]),
        "error": np.array([reply.error or "" for reply in replies]),
    }


def _summarize(columns: Columns, traffic: Traffic, load: LoadConfig) -> dict[str, Any]:
    failed = columns["rejected"] == FAILED
    filled = {name: np.ma.filled(values, 0) for name, values in columns.items()}
    summary = summarize_load(filled | {"rejected": failed}, traffic.trace, load, traffic.rows)
    if np.ma.getmaskarray(columns["cached_tokens"]).all():
        summary["cached_share"] = None
    return {key: value for key, value in summary.items() if not key.startswith(_UNSEEN_KEYS)} | {
        "rejected": 0,
        "failed": summary["rejected"],
        "send_lag_max_s": float(columns["send_lag_s"].max()),
        "client_misses": int(columns["client_miss"].sum()),
        **({"client_limit": traffic.client_limit} if traffic.client_limit else {}),
    }
