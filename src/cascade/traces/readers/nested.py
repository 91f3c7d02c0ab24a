"""JSONL whose lines hold lists, as plain rows: AIPerf's `turns`, and TraceLab's `timing_events`."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from cascade.config.schema import flatten
from cascade.traces import limits, names
from cascade.traces.readers.formats import TRACELAB
from cascade.traces.readers.jsonl import fields
from cascade.traces.readers.layout import columns_for
from cascade.traces.readers.source import Batch, RowError, Source
from cascade.traces.readers.stream import TextFile, content

Row = dict[str, object]
Unpack = Callable[[Row, int], list[Row]]  # a line's fields and its number; it raises ValueError

_HEAD_ROWS = 1000
_BATCH_ROWS = 2**12
_TEXT_FIELDS = {"text", "texts", "text_input", "messages", "content", "prompt"}
_INPUT_EVENTS = ("user_message", "tool_result")
_REPLY_EVENTS = ("reasoning", "text", "tool_call")


def nested_source(path: Path, outer: Source) -> Source | None:
    """Return None unless `outer`, which is the file read as a line a row, has one of these formats."""
    unpack = (
        _turns if "turns" in outer.columns else _round if TRACELAB.columns["time"] in outer.columns else None
    )
    if unpack is None or not outer.is_json:
        return None
    file = TextFile(path)

    def batches(columns: Sequence[str]) -> Iterator[Batch]:
        keys, count = [names.key(column) for column in columns], 0
        rows = _rows(file, outer.line or 1, unpack)
        while batch := list(islice(rows, _BATCH_ROWS)):
            limits.check_size(path, rows=(count := count + len(batch)))
            by_key = ((line, {names.key(name): value for name, value in row.items()}) for line, row in batch)
            yield Batch.of_rows([(line, [row.get(key) for key in keys]) for line, row in by_key])

    head = islice(_rows(file, outer.line or 1, unpack), _HEAD_ROWS)
    found = list({names.key(name): name for _, row in head for name in row}.values())
    if unpack is _turns and not columns_for(found, "delay"):
        found.append("delay")  # so that a turn with no time follows the reply before it at once
    return Source(path, outer.line, found, batches)


def _rows(file: TextFile, first_line: int, unpack: Unpack) -> Iterator[tuple[int, Row]]:
    with file.cursor(first_line) as cursor:
        for chunk in file.chunks(cursor):
            for line, text in content(chunk.lines()):
                record = dict(fields(file.path, line, text))
                try:
                    yield from ((line, row) for row in unpack(record, line))
                except (ValueError, RecursionError) as error:
                    raise RowError(file.path, line, error) from error


def _objects(record: Row, name: str) -> list[Row]:
    value = record.pop(name, None)
    if not isinstance(value, list) or not all(isinstance(each, dict) for each in value):
        raise ValueError(f"{name} must be a list of objects")
    return value


def _turns(record: Row, line: int) -> list[Row]:
    """Each turn also has its session's fields, but only the first has its time."""
    turns = [dict(flatten(turn)) for turn in _objects(record, "turns")]
    if not turns:
        raise ValueError("turns is empty")
    for number, turn in enumerate(turns, 1):
        if (text := _TEXT_FIELDS & turn.keys()) and not columns_for(list(turn), "input_tokens"):
            raise ValueError(
                f"turn {number} has {min(text)} but no length, and text is not tokenized here; "
                "give each turn its input_length and output_length"
            )
    session = next(iter(columns_for(list(record), "session")), "session_id")
    if record.get(session) is None:
        record[session] = f"line {line}"
    untimed = record | dict.fromkeys(columns_for(list(record), "time"))
    return [(untimed if number else record) | turn for number, turn in enumerate(turns)]


def _round(record: Row, _line: int) -> list[Row]:
    """A round is sent at its last input before the reply, and ends with the last part of the reply."""
    first = sent = end = None
    for event in _objects(record, TRACELAB.columns["time"]):
        kind, time = event.get("event_type"), event.get("timestamp")
        first = first or time
        if kind in _REPLY_EVENTS:
            end = time or end
        elif kind in _INPUT_EVENTS and end is None:
            sent = time or sent
    return [record | {TRACELAB.columns["time"]: sent or first, TRACELAB.columns["end"]: end}]
