"""From a table's file, of whatever kind, to the checked values of its columns."""

import reprlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from cascade.traces.readers import arrow
from cascade.traces.readers.arrow import Cells, Decimals
from cascade.traces.readers.source import Batch, Source
from cascade.traces.readers.stream import opened
from cascade.traces.readers.text import text_source


class Parser(NamedTuple):
    """How the cells of a column become an array."""

    parse: Callable[[Any], object]  # one value; it raises ValueError with the rest of a sentence
    cast: Callable[[Any], NDArray[Any] | None] | None = None  # a shortcut for a whole column, from `casts`
    dtype: DTypeLike = np.int64
    empty: object = None  # what an empty cell gives; with None, it is an error


class _CellError(Exception):
    """Its arguments are the row within the batch, and the end of a sentence about the column."""


def open_source(path: Path, is_header: Callable[[list[str]], bool]) -> Source:
    with opened(path) as file:
        is_parquet = file.read(4) == b"PAR1"
    if not is_parquet:
        return text_source(path, is_header)
    from cascade.traces.readers.parquet import parquet_source  # slow to import

    return parquet_source(path)


def parse_cells(
    source: Source, batches: Iterable[Batch], columns: Sequence[tuple[str, Parser]]
) -> tuple[NDArray[np.int64], list[NDArray[Any]]]:
    """Return the rows' line numbers and each column's values, or no arrays if there is no row.

    `columns` has the name and the parser of each column of a batch. The first bad cell raises an InputError.
    """
    lines, parsed = [], []
    for batch in batches:
        arrays, faults = [], []
        for cells, (name, parser) in zip(batch.columns, columns, strict=True):
            try:
                arrays.append(_parse_column(cells, len(batch.lines), parser))
            except _CellError as error:
                faults.append((batch.lines[error.args[0]], f"{name} {error.args[1]}"))
        if faults:
            raise source.error(*min(faults, key=lambda fault: fault[0]))
        lines.append(batch.lines)
        parsed.append(arrays)
    return np.concatenate(lines or [np.arange(0)]), [
        np.concatenate(each) for each in zip(*parsed, strict=True)
    ]


def _parse_column(cells: Cells | None, rows: int, parser: Parser) -> NDArray[Any]:
    is_full = isinstance(cells, Decimals) or (isinstance(cells, pa.Array) and not cells.null_count)
    if parser.cast and is_full:
        with suppress(pa.ArrowInvalid):
            if (array := parser.cast(cells)) is not None:
                return array
    values, index = ([None], np.zeros(rows, np.int64)) if cells is None else arrow.distinct(cells)
    parsed = []
    try:
        for value in values:
            parsed.append(_parse_value(value, parser))
    except ValueError as error:
        raise _CellError(np.argmax(index == len(parsed)), error) from error
    return np.array(parsed, parser.dtype)[index]


def _parse_value(cell: object, parser: Parser) -> object:
    value = (cell.strip() or None) if isinstance(cell, str) else cell
    if value is None:
        if parser.empty is None:
            raise ValueError("is missing")
        return parser.empty
    try:
        return parser.parse(value)
    except ValueError as error:
        shown = str(value)[:40] if isinstance(value, Decimal) else reprlib.repr(value)
        raise ValueError(f"{shown} {error}") from error
