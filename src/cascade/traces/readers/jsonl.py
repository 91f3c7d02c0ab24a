"""The columns of a JSONL file."""

import json
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.json

from cascade.traces import names
from cascade.traces.readers import arrow
from cascade.traces.readers.arrow import Cells
from cascade.traces.readers.records import MAX_COLUMNS, Row, add_columns, flat
from cascade.traces.readers.source import Batch, Records, RowError, Source
from cascade.traces.readers.stream import Chunk, Lines, TextFile, content

_DECODER = msgspec.json.Decoder(float_hook=Decimal)  # a float would lose the last digits of an epoch time


def json_source(file: TextFile, head: list[tuple[int, str]]) -> Source:
    """`head` has the first rows with their line numbers. Their fields are the source's columns."""

    def batches(wanted: Sequence[str]) -> Iterator[Batch]:
        keys = [names.key(column) for column in wanted]
        batch, schema = _by_row(file.path, iter(head), keys, columns)
        yield from batch
        with file.cursor(head[-1][0] + 1) as cursor:
            for chunk in file.chunks(cursor):
                if schema and (whole := _by_column(chunk, schema, keys)):
                    yield whole
                else:
                    batch, schema = _by_row(file.path, content(chunk.lines()), keys, columns)
                    yield from batch

    def records() -> Records:
        with file.cursor(head[0][0]) as cursor:
            for chunk in file.chunks(cursor):
                yield from ((line, _object(file.path, line, text)) for line, text in content(chunk.lines()))

    columns = list({names.key(name): name for each in head for name in _fields(file.path, *each)}.values())
    return Source(file.path, head[0][0], columns, batches, is_json=True, records=records)


def _by_row(
    path: Path, lines: Lines, keys: list[str], columns: list[str]
) -> tuple[list[Batch], pa.Schema | None]:
    """Return a batch, if there are any lines, and the schema that the following lines probably have."""
    rows, texts, seen = [], [], Row()
    for line, text in lines:
        fields = _fields(path, line, text)
        record = {names.key(column): value for column, value in fields.items()}
        rows.append((line, [record.get(key) for key in keys]))
        texts.append(text)
        seen.update(fields)
    if not rows:
        return [], None
    add_columns(columns, seen)
    table = _table("".join(texts).encode(), None) if len(seen) <= MAX_COLUMNS else None
    return [Batch.of_rows(rows)], table and pa.schema(map(_dates_as_text, table.schema))


def _by_column(chunk: Chunk, schema: pa.Schema, keys: list[str]) -> Batch | None:
    """Return None unless each line is one object of this schema, which Arrow reads as `_by_row` would."""
    data, rows = chunk.text.encode(), len(chunk.numbers)
    table = _table(data, schema) if data.startswith(b"{") else None
    if table is None or len(table) != rows:
        return None
    table = arrow.flat(table)
    columns: list[Cells | None] = []
    for key in keys:
        found = [name for name in table.column_names if names.key(name) == key]
        cells = _exact_cells(table[found[0]], found[0], data) if len(found) == 1 else None
        if found and cells is None:
            return None
        columns.append(cells)
    return Batch(np.arange(chunk.numbers.start, chunk.numbers.stop), columns)


def _exact_cells(column: pa.ChunkedArray, name: str, data: bytes) -> Cells | None:
    """Return None where Arrow may have changed a value, as by rounding a long integer to a float."""
    if pa.types.is_floating(column.type):
        field = re.escape(name.rpartition(".")[2].encode())
        texts = re.findall(rb'"%s"\s*:\s*(-?\d[\d.]*(?:[eE][+-]?\d{1,3})?)[\s,}]' % field, data)
        is_one_a_row = len(texts) == len(column) == data.count(b'"%s"' % name.rpartition(".")[2].encode())
        return arrow.decimals(texts) if is_one_a_row and not column.null_count else None
    kind = column.type.value_type if pa.types.is_list(column.type) else column.type
    return arrow.as_cells(column) if kind in (pa.int64(), pa.string(), pa.bool_(), pa.null()) else None


def _table(data: bytes, schema: pa.Schema | None) -> pa.Table | None:
    reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1)
    parsing = pyarrow.json.ParseOptions(schema, unexpected_field_behavior="error" if schema else "infer")
    try:
        return pyarrow.json.read_json(pa.BufferReader(data), reading, parsing)
    except pa.ArrowException:
        return None


def _dates_as_text(field: pa.Field) -> pa.Field:
    if pa.types.is_struct(field.type):
        return field.with_type(pa.struct(map(_dates_as_text, field.type)))
    return field.with_type(pa.string()) if pa.types.is_timestamp(field.type) else field


def _fields(path: Path, line: int, text: str) -> Row:
    """Return a line's fields. Nested ones have dotted names, such as usage.prompt_tokens."""
    try:
        return flat(_object(path, line, text))
    except RecursionError as error:
        raise RowError(path, line, f"invalid JSON: {error}") from error


def _object(path: Path, line: int, text: str) -> dict[str, Any]:
    try:
        if isinstance(record := _decode(text), dict):
            return record
    except json.JSONDecodeError as error:
        raise RowError(path, line, f"invalid JSON at column {error.pos + 1}: {error.msg}") from error
    except (ValueError, RecursionError) as error:
        raise RowError(path, line, f"invalid JSON: {error}") from error
    raise RowError(path, line, "expected one JSON object on each line")


def _decode(text: str) -> object:
    try:
        return _DECODER.decode(text)
    except (msgspec.DecodeError, InvalidOperation):
        return json.loads(text)  # slower, but it reads NaN, so that the error can name the field
