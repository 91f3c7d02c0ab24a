"""From a table's file, of whatever kind, to the checked values of its columns."""

import reprlib
from collections.abc import Callable, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from cascade.traces.readers.source import Rows, Source
from cascade.traces.readers.stream import opened
from cascade.traces.readers.text import text_source

Parser = Callable[[Any], object]  # it raises ValueError with the rest of a sentence


class Column(NamedTuple):
    name: str
    parse: Parser
    is_required: bool = True


def open_source(path: Path, is_header: Callable[[list[str]], bool]) -> Source:
    with opened(path) as file:
        is_parquet = file.read(4) == b"PAR1"
    if not is_parquet:
        return text_source(path, is_header)
    from cascade.traces.readers.parquet import parquet_source  # PyArrow is slow to import

    return parquet_source(path)


def parse_cells(source: Source, rows: Rows, columns: Sequence[Column]) -> tuple[list[int], list[list[Any]]]:
    """The line numbers, and each column's values. An empty cell gives None."""
    lines: list[int] = []
    parsed: list[list[Any]] = [[] for _ in columns]
    fields = [(*column, values.append) for column, values in zip(columns, parsed, strict=True)]
    for line, row in rows:
        lines.append(line)
        for cell, (name, parse, is_required, keep) in zip(row, fields, strict=True):
            value = (cell.strip() or None) if isinstance(cell, str) else cell
            if value is None and is_required:
                raise source.error(line, f"{name} is missing")
            try:
                keep(None if value is None else parse(value))
            except ValueError as error:
                shown = str(value)[:40] if isinstance(value, Decimal) else reprlib.repr(value)
                raise source.error(line, f"{name} {shown} {error}") from error
    return lines, parsed
