"""A table made of JSON objects, a row at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

from cascade.config.schema import flatten
from cascade.errors import InputError
from cascade.traces import limits, names
from cascade.traces.readers.source import Batch, Records, RowError, Source

Row = dict[str, Any]  # nested fields have dotted names
# From a file's objects to its rows. It may add to the notes, and raises ValueError if an object is malformed.
Unpack = Callable[[Iterator[dict[str, Any]], list[str]], Iterator[Row]]

MAX_COLUMNS = 500  # past which the keys are themselves data, and a column of each is too costly
_HEAD_ROWS = 1000
_BATCH_ROWS = 2**12


def document_source(path: Path, records: Callable[[], Records]) -> Source:
    """Each object is a row. Errors give its number, since one line may hold them all."""
    source = rows_source(path, records(), each_object, by_line=False)
    return replace(source, records=records)


def rows_source(path: Path | str, records: Records, unpack: Unpack, *, by_line: bool) -> Source:
    """Return a source whose batches can be read once. Errors give a row's line if `by_line`, else its number."""
    notes: list[str] = []
    rows = _numbered(path, records, unpack, notes, by_line)
    head = list(islice(rows, _HEAD_ROWS))
    columns = list({names.key(name): name for _, row in head for name in row}.values())

    def batches(wanted: Sequence[str]) -> Iterator[Batch]:
        keys, count, rest = [names.key(column) for column in wanted], 0, chain(head, rows)

        @lru_cache(maxsize=MAX_COLUMNS)  # most rows have the same fields
        def spellings(fields: tuple[str, ...]) -> list[str]:
            add_columns(columns, fields)
            by_key = {names.key(name): name for name in fields}
            return [by_key.get(key, key) for key in keys]

        while batch := [
            (at, [*map(row.get, spellings(tuple(row)))]) for at, row in islice(rest, _BATCH_ROWS)
        ]:
            limits.check_size(path, rows=(count := count + len(batch)))
            yield Batch.of_rows(batch)

    line, labels = (head[0][0] if head else None, None) if by_line else (None, range(limits.MAX_BYTES))
    return Source(path, line, columns, batches, is_json=True, row_labels=labels, notes=notes)


def flat(record: dict[str, Any]) -> Row:
    return dict(flatten(record)) if dict in map(type, record.values()) else record.copy()


def objects(value: object, name: str) -> list[dict[str, Any]]:
    if not isinstance(value, list) or not all(isinstance(each, dict) for each in value):
        raise ValueError(f"{name} must be a list of objects")
    return value


def add_columns(columns: list[str], fields: Iterable[str]) -> None:
    """Add the fields that first come late in a file, so that the notes can name them."""
    if len(columns) < MAX_COLUMNS:
        known = set(map(names.key, columns))
        columns += [name for name in fields if names.key(name) not in known]


def each_object(records: Iterator[dict[str, Any]], _notes: list[str]) -> Iterator[Row]:
    return map(flat, records)


def _numbered(
    path: Path | str, records: Records, unpack: Unpack, notes: list[str], by_line: bool
) -> Iterator[tuple[int, Row]]:
    line = 1

    def followed() -> Iterator[dict[str, Any]]:
        nonlocal line
        for line, record in records:  # noqa: B007
            yield record

    try:
        for number, row in enumerate(unpack(followed(), notes), 1):
            yield line if by_line else number, row
    except InputError:
        raise
    except ValueError as error:
        raise RowError(path, line, error) from error
    except RecursionError as error:
        raise RowError(path, line, "the JSON is nested too deeply") from error
