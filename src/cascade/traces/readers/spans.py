"""OpenTelemetry's `gen_ai` spans: as OTLP's JSON, Jaeger's, or the SDK's console exporter writes them."""

from collections.abc import Iterator
from typing import Any

from cascade.traces.readers.formats import OPENTELEMETRY
from cascade.traces.readers.records import Row, objects
from cascade.traces.readers.results import at

_LISTS = ("resourceSpans", "batches", "scopeSpans", "instrumentationLibrarySpans", "data", "spans")
_IDS = ("spanId", "span_id", "spanID", "context.span_id")
_PARENTS = ("parentSpanId", "parent_span_id", "parent_id", "references.0.spanID")
_TRACES = ("traceId", "trace_id", "traceID", "context.trace_id")
_STARTS = {"startTimeUnixNano": "start_time_ns", "startTime": "start_time_us", "start_time": "start_time"}
_OTHER_NAMES = {  # vLLM still writes the first two
    "gen_ai.usage.prompt_tokens": OPENTELEMETRY.columns["input_tokens"],
    "gen_ai.usage.completion_tokens": OPENTELEMETRY.columns["output_tokens"],
    "session.id": OPENTELEMETRY.columns["session"],
}
_CALLS = ("chat", "text_completion", "generate_content")
# These operations generate no text, or add up the usage of those that do.
_NOT_CALLS = ("invoke_agent", "create_agent", "invoke_workflow", "execute_tool", "embeddings", "retrieval")
_MAX_TEXT_CHARS = 200  # longer attributes are prompts and replies


def has_spans(record: dict[str, Any]) -> bool:
    try:
        return "resourceSpans" in record or next(_spans(record), None) is not None
    except (ValueError, RecursionError):
        return False


def span_rows(records: Iterator[dict[str, Any]], notes: list[str]) -> Iterator[Row]:
    """A request is a span with a count of input tokens. Of a client's span and the server's below it, the lower."""
    input_name, output_name = (OPENTELEMETRY.columns[role] for role in OPENTELEMETRY.required)
    rows: list[tuple[str, Row]] = []
    parents: dict[str, str] = {}
    spans, uncounted = 0, []
    for span in (span for record in records for span in _spans(record)):
        spans += 1
        trace, row = at(span, *_TRACES), _attributes(span)
        name = f"{trace} {at(span, *_IDS)}"
        parents[name] = f"{trace} {at(span, *_PARENTS)}"
        operation = row.get("gen_ai.operation.name")
        if row.get(input_name) is not None and operation not in _NOT_CALLS:
            starts = {column: span[key] for key, column in _STARTS.items() if key in span}
            rows.append((name, {output_name: 0} | row | starts))
        elif operation in _CALLS:
            uncounted.append(name)
    if not rows:
        raise ValueError(
            f"it holds no requests: none of its {spans} spans is a call with {input_name}, "
            "and text is not tokenized here"
        )
    above: set[str | None] = {None}
    for name, _ in rows:
        parent = parents.get(name)
        while parent not in above:
            above.add(parent)
            parent = parents.get(parent or "")
    requests = [row for name, row in rows if name not in above]
    notes.append(f"{len(requests)} of its {spans} spans are requests")
    if lost := sum(name not in above for name in uncounted):
        notes.append(f"{lost} calls have no {input_name}, and are left out")
    yield from requests


def _spans(record: dict[str, Any]) -> Iterator[dict[str, Any]]:
    if at(record, *_IDS) and _STARTS.keys() & record.keys():
        yield record
    for name in _LISTS:
        for each in objects(record.get(name) or [], name):
            yield from _spans(each)


def _attributes(span: dict[str, Any]) -> Row:
    """OTLP and Jaeger list them as keys and values, and OTLP wraps each value in its type."""
    found = span.get("attributes") or span.get("tags") or {}
    if not isinstance(found, dict):
        found = {str(each.get("key")): each.get("value") for each in objects(found, "attributes")}
    values = {
        name: next(iter(value.values()), None) if isinstance(value, dict) else value
        for name, value in found.items()
    }
    row = {name: value for name, value in values.items() if len(str(value)) <= _MAX_TEXT_CHARS}
    return {usual: row.pop(name) for name, usual in _OTHER_NAMES.items() if name in row} | row
