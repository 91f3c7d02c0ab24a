"""One run of a trace against a live server, in the form that a simulation's result has."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec
import numpy as np
from tqdm import tqdm

from cascade.config.schema import LoadConfig
from cascade.files import FORMAT_VERSION, digest
from cascade.live.client import Endpoint
from cascade.live.prompts import prompts
from cascade.live.sender import Arrival, Sent, send_all
from cascade.results.causes import MET, Columns
from cascade.results.metrics import against_slos, latencies, summarize
from cascade.results.result import FAILED, Result
from cascade.results.sessions import session_columns
from cascade.results.slo import Slo, by_name, by_request
from cascade.results.versions import versions
from cascade.traces.load import is_closed_loop, schedule
from cascade.traces.trace import Trace

# What only the engine knows. These columns are null, and the summary has none of these keys.
_UNSEEN_TIMES = ("idle_ttft_s", "queue_s", "restore_s", "preemption_s", "prefill_s")
_UNSEEN_COUNTS = ("instance", "tier", "preemptions", "restored_tokens", "nvme_tokens")
_UNSEEN_KEYS = ("tier2_", "violations_", "preemptions", "restored_tokens", "nvme_tokens")


def replay(endpoint: Endpoint, trace: Trace, slos: Sequence[Slo], load: LoadConfig, seed: int) -> Result:
    """Send the trace under `load`, and score the replies against `slos`, which is by class id."""
    xargs = [{"slo_class": c, "ttft_slo_s": slo.ttft_s} for c, slo in zip(trace.classes, slos, strict=True)]
    arrivals = map(
        Arrival,
        schedule(trace, load, seed).send_s.tolist(),
        prompts(trace, seed),
        trace.output_tokens.tolist(),
        (xargs[class_id] for class_id in trace.class_id),
    )
    started = datetime.now(UTC).isoformat(timespec="seconds")
    with tqdm(total=len(trace), unit=" requests", disable=None) as progress:
        sent = send_all(endpoint, arrivals, load.concurrency, progress.update)
    columns = _columns(trace, slos, sent)
    summary = {
        "format_version": FORMAT_VERSION,
        "trace": trace.name,
        "speedup": load.speedup,
        "concurrency": load.concurrency,
        "rate_rps": load.rate_rps,
        "synthetic": trace.synthetic,
        "source": f"Measured on a live server, with {trace.label}",
        **_summarize(columns, trace.classes, closed_loop=is_closed_loop(trace, load)),
        "slo": by_name(slos, trace),
    }
    manifest = {
        "format_version": FORMAT_VERSION,
        "started": started,
        "server": msgspec.to_builtins(endpoint),
        "load": msgspec.to_builtins(load),
        "seed": seed,
        "trace": trace.provenance(),
        "versions": versions(),
    }
    return Result(summary, manifest, columns, trace.classes, _tenants=trace.tenants)


def _columns(trace: Trace, slos: Sequence[Slo], sent: Sent) -> Columns:
    """Latencies count from when a request was free to go, so a late client cannot flatter the server."""
    arrival_s, replies = np.array(sent.arrival_s), sent.replies
    failed = np.array([reply.error is not None for reply in replies])
    times_s = np.array([(r.sent_s, r.first_token_s, r.last_token_s) for r in replies]).T - sent.zero_s
    first_token_s, finish_s = np.where(failed, np.nan, times_s[1:])
    outputs = np.where(failed, trace.output_tokens, [reply.output_tokens for reply in replies])
    times = latencies(arrival_s, first_token_s, finish_s, outputs)
    cached = np.array([reply.cached_tokens for reply in replies], np.float64)
    return {
        "arrival_s": arrival_s,
        "class_id": trace.class_id,
        "input_tokens": trace.input_tokens,
        "output_tokens": outputs,
        "rejected": np.where(failed, FAILED, 0),
        **times,
        "cached_tokens": np.ma.array(np.nan_to_num(cached), np.int64, mask=np.isnan(cached)),
        **against_slos(times, *by_request(slos, trace)),
        **{name: np.ma.array(np.zeros(len(trace)), mask=True) for name in _UNSEEN_TIMES},
        **{name: np.ma.array(np.zeros(len(trace), np.int64), mask=True) for name in _UNSEEN_COUNTS},
        "cause_id": np.full(len(trace), MET),
        **session_columns(trace),
        "send_lag_s": times_s[0] - arrival_s,
        "text_digest": np.array([None if reply.error else digest(reply.text) for reply in replies]),
        "error": np.array([reply.error or "" for reply in replies]),
    }


def _summarize(columns: Columns, classes: Sequence[str], closed_loop: bool) -> dict[str, Any]:
    failed = columns["rejected"] == FAILED
    filled = {name: np.ma.filled(values, 0) for name, values in columns.items()}
    summary = summarize(filled | {"rejected": failed}, classes, closed_loop=closed_loop)
    if np.ma.getmaskarray(columns["cached_tokens"]).all():
        summary["cached_share"] = None
    return {key: value for key, value in summary.items() if not key.startswith(_UNSEEN_KEYS)} | {
        "rejected": 0,
        "failed": int(failed.sum()),
        "send_lag_max_s": float(columns["send_lag_s"].max()),
    }
