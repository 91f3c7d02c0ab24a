"""A file's rows, checked and in common units."""

import reprlib
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TypeVar

from cascade.errors import InputError
from cascade.traces.readers import values
from cascade.traces.readers.formats import Format, column_key, detect
from cascade.traces.readers.text import Record, RowError, records, unknown_format

T = TypeVar("T")

_NO_CHAT = ("-1", "nan", "NaN", "null", "NULL", "None", "NA", "N/A")


@dataclass(slots=True)
class Row:
    line: int
    time_ns: int
    input_tokens: int
    output_tokens: int
    ids: bytes
    block_tokens: int | None
    chat: str | None
    parent_chat: str | None
    synthetic: bool


@dataclass(frozen=True)
class Table:
    path: Path
    form: Format
    is_dated: bool  # whether times are date-times, not numbers
    rows: list[Row]


def read_table(path: Path) -> Table:
    numbered = records(path)
    first = next(numbered, None)
    if first is None:
        raise InputError(f"{path}: there is a header, but no request")
    form = detect(first[1])
    if form is None:
        raise unknown_format(path, first[0])
    is_dated = values.is_date_time(_cell(first[1], form.time))
    rows = []
    for line, record in chain([first], numbered):
        try:
            rows.append(_row(line, record, form))
            if values.is_date_time(_cell(record, form.time)) != is_dated:
                raise ValueError(f"{form.time} mixes numbers and date-times")
        except ValueError as error:
            raise RowError(path, line, error) from error
    return Table(path, form, is_dated, rows)


def _row(line: int, record: Record, form: Format) -> Row:
    def required(column: str, parse: Callable[[object], T]) -> T:
        value = _cell(record, column)
        if value is None:
            raise ValueError(f"{column} is missing")
        try:
            return parse(value)
        except ValueError as error:
            raise ValueError(f"{column} {reprlib.repr(value)} {error}") from error

    def optional(column: str | None, parse: Callable[[object], T]) -> T | None:
        return None if column is None or _cell(record, column) is None else required(column, parse)

    if form.marker:  # without it, the row would be of another format, with another unit of time
        required(form.marker, str)
    row = Row(
        line=line,
        time_ns=required(form.time, lambda value: values.time_ns(value, form.time_unit)),
        input_tokens=required(form.input_tokens, values.count),
        output_tokens=required(form.output_tokens, values.count),
        ids=optional(form.ids, values.packed_ids) or b"",
        block_tokens=optional(form.block_tokens, values.count),
        chat=optional(form.chat, _chat),
        parent_chat=optional(form.parent_chat, _chat),
        synthetic=optional(form.kind, str) == "synthetic",
    )
    if row.output_tokens and not row.input_tokens:
        raise ValueError(f"{form.input_tokens} is 0, but a prompt has at least one token")
    if row.ids and row.block_tokens == 0:
        raise ValueError(f"{form.block_tokens} is 0, but a block has at least one token")
    return row


def _cell(record: Record, column: str) -> object:
    value = record.get(column_key(column))
    return (value.strip() or None) if isinstance(value, str) else value


def _chat(value: object) -> str | None:
    return None if (chat := values.label(value)) in _NO_CHAT else chat
