"""The rows of sessions that are written as lists: AIPerf's, LLMServingSim's and TraceLab's."""

from collections.abc import Iterator
from typing import Any

from cascade.traces.readers.formats import TRACELAB
from cascade.traces.readers.layout import columns_for
from cascade.traces.readers.records import Row, flat, objects

SUB_REQUESTS = "sub_requests"

_TEXT_FIELDS = {"text", "texts", "text_input", "messages", "content", "prompt"}
_INPUT_EVENTS = ("user_message", "tool_result")
_REPLY_EVENTS = ("reasoning", "text", "tool_call")


def turns(records: Iterator[dict[str, Any]], _notes: list[str]) -> Iterator[Row]:
    for number, record in enumerate(map(flat, records)):
        yield from _session(record, "turns", number)


def sub_requests(records: Iterator[dict[str, Any]], _notes: list[str]) -> Iterator[Row]:
    """An object is a session, or a single request."""
    for number, record in enumerate(map(flat, records)):
        yield from _session(record, SUB_REQUESTS, number) if SUB_REQUESTS in record else [record]


def rounds(records: Iterator[dict[str, Any]], _notes: list[str]) -> Iterator[Row]:
    """A round is sent at its last input before the reply, and ends with the last part of the reply."""
    name = TRACELAB.columns["time"]
    for record in map(flat, records):
        first = sent = end = None
        for event in objects(record.get(name), name):
            kind, time = event.get("event_type"), event.get("timestamp")
            first = first or time
            if kind in _REPLY_EVENTS:
                end = time or end
            elif kind in _INPUT_EVENTS and end is None:
                sent = time or sent
        yield record | {name: sent or first, TRACELAB.columns["end"]: end}


def _session(record: Row, name: str, place: int) -> list[Row]:
    """Each turn also has its session's fields, but only the first has its time."""
    listed = [flat(turn) for turn in objects(record.pop(name, None), name)]
    if not listed:
        raise ValueError(f"{name} is empty")
    for number, turn in enumerate(listed, 1):
        if (text := _TEXT_FIELDS & turn.keys()) and not columns_for(list(turn), "input_tokens"):
            raise ValueError(
                f"turn {number} has {min(text)} but no length, and text is not tokenized here; "
                "give each turn its input_length and output_length"
            )
    session = next(iter(columns_for(list(record), "session")), "session_id")
    if record.get(session) is None:
        record[session] = f"object {place}"
    untimed = record | dict.fromkeys(columns_for(list(record), "time"))
    return [(untimed if number else record) | turn for number, turn in enumerate(listed)]
