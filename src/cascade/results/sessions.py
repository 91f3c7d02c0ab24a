"""The part of a summary that follows from how the load was sent: the warm-up, and sessions' times."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cascade.config.schema import LoadConfig
from cascade.errors import InputError
from cascade.results.causes import Columns
from cascade.results.metrics import mean, named_percentiles, sending_s, summarize
from cascade.traces.load import follows_replies, has_sessions, is_closed_loop
from cascade.traces.trace import Trace
from cascade.traces.turns import turn_numbers

_LATE_REPLIES_RATIO = 1.1  # of goodput to throughput
_LONG_RUN_RATIO = 2  # of a run's length to its span of sending
_LONG_REPLY_SHARE = 0.1  # of that span, for the time that the SLOs allow a mean reply


def session_columns(trace: Trace) -> Columns:
    return {
        "session": trace.conversation,
        "turn": turn_numbers(trace.conversation),
        "tenant_id": trace.class_id if trace.tenant_id is None else trace.tenant_id,
    }


def summarize_load(
    requests: Columns, trace: Trace, load: LoadConfig, sent: NDArray[np.int64]
) -> dict[str, Any]:
    """`requests` has the rows `sent` of the trace. Those that were sent in the warm-up are left out."""
    measured, from_s = requests, requests["arrival_s"].min() + load.warmup_s
    if load.warmup_s:
        if not (is_measured := requests["arrival_s"] >= from_s).any():
            raise InputError(f"no request is sent after load.warmup_s={load.warmup_s:g}")
        measured = {name: values[is_measured] for name, values in requests.items()}
    # A recycled trace fills the whole duration. Any other is offered until its last sending.
    span_s = load.duration_s - load.warmup_s if load.duration_s and not load.needs_times else None
    is_closed = is_closed_loop(trace, load) and not load.duration_s
    summary = summarize(measured, trace.classes, closed_loop=is_closed, span_s=span_s)
    if load.warmup_s:
        summary["warmup_requests"] = len(sent) - summary["requests"]
    if has_sessions(trace, load):
        sent_s, end_s = np.full((2, len(trace)), np.inf)
        sent_s[sent] = requests["arrival_s"]
        end_s[sent] = sending_s(requests) + np.nan_to_num(requests["e2e_s"])
        summary |= _session_times(trace.conversation, sent_s, end_s, from_s)
        if trace.turns and not follows_replies(trace, load):
            is_early = sent_s[trace.turns.request] < end_s[trace.turns.earlier]
            summary["turns_before_reply"] = len(np.unique(trace.turns.request[is_early]))
    return summary


def load_notes(summary: Mapping[str, Any]) -> list[str]:
    """What a reader must know before trusting this run's rates and session times."""
    notes = session_notes(summary)
    if _outlasts_its_span(summary):
        is_recycled = summary["concurrency"] and not summary.get("rate_rps")
        notes.append(
            f"replies ran well past {'load.duration_s' if is_recycled else 'the last arrival'}. "
            f"Goodput is over the {summary['span_s']:.3g} s of sending and throughput runs to the last reply, "
            "so goodput overstates what was served; a longer run brings them together."
        )
    return notes


def session_notes(summary: Mapping[str, Any]) -> list[str]:
    notes = list(filter(None, [early_turns_note(summary)]))
    if summary.get("sessions") == summary["requests"]:
        notes.append("no request follows another, so each counts as a session of its own.")
    if (cut := summary.get("sessions_cut", 0)) > (whole := summary.get("sessions", 0)):
        notes.append(
            f"session times count {whole:,} whole sessions and leave out {cut:,} that were cut, "
            "so a slower fleet can show shorter ones; compare e2e_mean_s, or raise load.duration_s."
        )
    return notes


def _outlasts_its_span(summary: Mapping[str, Any]) -> bool:
    goodput, throughput, span_s = summary["goodput_tok_s"], summary["throughput_tok_s"], summary["span_s"]
    if not goodput or not throughput:
        return False
    if goodput > _LATE_REPLIES_RATIO * throughput:
        return True
    # Misses lower goodput, and so hide a short span. Where all completed, the totals give the run's length.
    run_s = summary["output_tokens"] / throughput if summary["completed"] == summary["requests"] else 0
    # An overloaded cluster ends late however long the span, but the replies that goodput counts end on time.
    tokens = summary["output_tokens"] / summary["requests"]
    allowed_s = max(slo["ttft_s"] + tokens * slo["tpot_s"] for slo in summary["slo"].values())
    return bool(run_s > _LONG_RUN_RATIO * span_s and allowed_s > _LONG_REPLY_SHARE * span_s)


def early_turns_note(summary: Mapping[str, Any]) -> str | None:
    if not (count := summary.get("turns_before_reply")):
        return None
    return (
        f"{count:,} turn{' was' if count == 1 else 's were'} sent before the reply that "
        f"{'it follows' if count == 1 else 'they follow'} had ended; load.turns=after_reply makes turns wait."
    )


def _session_times(
    session: NDArray[np.int64], sent_s: NDArray[np.float64], end_s: NDArray[np.float64], from_s: float
) -> dict[str, Any]:
    """From a session's first sending to its last reply, think times included, if all of that was measured."""
    start_s, last_s = np.full(session.max() + 1, np.inf), np.full(session.max() + 1, -np.inf)
    np.minimum.at(start_s, session, sent_s)
    np.maximum.at(last_s, session, end_s)
    is_whole = (start_s >= from_s) & (last_s < np.inf)
    times_s = last_s[is_whole] - start_s[is_whole]
    return {
        "sessions": len(times_s),
        "sessions_cut": int((~is_whole & (start_s < np.inf) & (last_s >= from_s)).sum()),
        "session_mean_s": mean(times_s),
        **named_percentiles("session", times_s, (50, 90)),
    }
