"""The part of a summary that follows from how the load was sent: the warm-up, and sessions' times."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cascade.config.schema import LoadConfig
from cascade.errors import InputError
from cascade.results.causes import Columns
from cascade.results.metrics import mean, named_percentiles, summarize
from cascade.traces.load import follows_replies, has_sessions, is_closed_loop
from cascade.traces.trace import Trace
from cascade.traces.turns import turn_numbers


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
    # With a duration the load is offered until the last sending, as in an open loop.
    summary = summarize(
        measured, trace.classes, closed_loop=is_closed_loop(trace, load) and not load.duration_s
    )
    if load.warmup_s:
        summary["warmup_requests"] = len(sent) - summary["requests"]
    if has_sessions(trace, load):
        sent_s, end_s = np.full((2, len(trace)), np.inf)
        sent_s[sent] = requests["arrival_s"]
        end_s[sent] = requests["arrival_s"] + np.nan_to_num(requests["e2e_s"])
        summary |= _session_times(trace.conversation, sent_s, end_s, from_s)
        if trace.turns and not follows_replies(trace, load):
            is_early = sent_s[trace.turns.request] < end_s[trace.turns.earlier]
            summary["turns_before_reply"] = len(np.unique(trace.turns.request[is_early]))
    return summary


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
