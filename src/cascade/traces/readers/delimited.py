"""The columns of a CSV file, however an editor or a spreadsheet saved it."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa

from cascade.traces import limits, names
from cascade.traces.readers import arrow
from cascade.traces.readers.source import Batch, RowError, Source
from cascade.traces.readers.stream import Chunk, Lines, TextFile, content

_SAMPLE_CHARS = 2**16
# A number whose mark cannot be one that sets off thousands.
_DECIMAL = r'(?m)(?:^|;)[ "]*(?:(?:0|\d{{4,}}){0}\d+|\d+{0}(?:\d\d?|\d{{4,}}))[ "]*(?:;|$)'
_SUMMARY = re.compile(r'(?i)[\s,;|"]*((grand )?totals?|sum|average|mean):?"? *[,;|\t]')


def csv_source(file: TextFile, header_line: int, delimiter: str) -> Source:
    def split(lines: Lines, rest: Lines) -> Iterator[tuple[int, list[str]]]:
        """Yield each row's cells. A quoted cell may run on, into `rest` and over what looks like comments."""
        following = (text for _, text in chain(lines, rest))
        for line, text in content(lines):
            try:
                yield line, _cells(text, following, delimiter)
            except csv.Error as error:
                raise RowError(file.path, line, f"invalid CSV quoting: {error}") from error

    def by_row(chunk: Chunk, rest: Lines, places: list[int | None]) -> Batch | None:
        rows = []
        for line, cells in split(chunk.lines(), rest):
            if cells == header or not "".join(cells).strip():
                continue
            if len(cells) > len(header) and "".join(cells[len(header) :]).strip():
                raise RowError(file.path, line, f"{len(cells)} fields, but the header has {len(header)}")
            rows.append((line, [cells[at] if at is not None and at < len(cells) else None for at in places]))
        return Batch.of_rows(rows) if rows else None

    def batches(columns: Sequence[str]) -> Iterator[Batch]:
        keys = [names.key(cell) for cell in header]
        for column in columns:
            if keys.count(names.key(column)) > 1:
                raise RowError(file.path, header_line, f"the column {column} appears twice")
        places = [keys.index(key) if key in keys else None for key in map(names.key, columns)]
        with file.cursor(header_line) as cursor:
            next(split(cursor.lines(), cursor.lines()))
            text = ""
            for chunk in file.chunks(cursor):
                text = chunk.text if len(chunk.text) > _SAMPLE_CHARS else text + chunk.text
                last_line = chunk.numbers[-1]
                if batch := _by_column(chunk, header, delimiter, places) or by_row(
                    chunk, cursor.lines(), places
                ):
                    yield batch
        if text:
            _check_last_row(file, text, last_line)

    csv.field_size_limit(limits.MAX_LINE_CHARS)
    with file.cursor(header_line) as start:
        _, header = next(split(start.lines(), start.lines()))
        sample = start.chunk(_SAMPLE_CHARS) if delimiter == ";" else None
    columns = [cell.strip() for cell in header]
    semicolons = sample is not None and not _has_decimal_points(sample.text)
    return Source(file.path, header_line, columns, batches, semicolons=semicolons)


def _has_decimal_points(text: str) -> bool:
    return bool(re.search(_DECIMAL.format(r"\."), text)) and not re.search(_DECIMAL.format(","), text)


def _check_last_row(file: TextFile, text: str, last_line: int) -> None:
    """Raise an InputError if the file ends in a spreadsheet's row of sums. A label that other rows share is none."""
    lines = text[-_SAMPLE_CHARS:].removesuffix("\n").split("\n")
    rows = list(content(enumerate(lines, last_line - len(lines) + 1)))
    sums = [(line, found[1]) for line, row in rows if (found := _SUMMARY.match(row))]
    closing = [line for line, row in rows if row.strip(' ,;|\t"')][-len(sums) :]
    if sums and list(dict(sums)) == closing and len({label for _, label in sums}) == len(sums) < len(rows):
        raise RowError(file.path, sums[0][0], f"the row {sums[0][1]} sums up the others; take it out")


def _cells(text: str, following: Iterator[str], delimiter: str) -> list[str]:
    if '"' not in text:
        return text.rstrip("\n").split(delimiter)
    # Strict, or a quote left open would silently swallow the rest of the file.
    return next(csv.reader(chain([text], following), delimiter=delimiter, skipinitialspace=True, strict=True))


def _by_column(chunk: Chunk, header: list[str], delimiter: str, places: list[int | None]) -> Batch | None:
    """Return None unless each line is one full row, which Arrow splits as `_cells` would."""
    import pyarrow.csv

    if max(header, key=len) in chunk.text or not _is_plain(chunk.text, re.escape(delimiter)):
        return None
    data = chunk.text.encode()
    types = {str(at): pa.string() for at in places if at is not None}
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(data) + 1, column_names=list(map(str, range(len(header))))
            ),
            pyarrow.csv.ParseOptions(delimiter=delimiter),
            pyarrow.csv.ConvertOptions(column_types=types, include_columns=list(types)),
        )
    except pa.ArrowException:
        return None
    columns = [None if at is None else arrow.as_cells(table[str(at)]) for at in places]
    return Batch(np.arange(chunk.numbers.start, chunk.numbers.stop), columns)


def _is_plain(text: str, delimiter: str) -> bool:
    """Whether no line is blank, a comment or a row of empty cells, and quotes enclose whole cells of one line."""
    skipped = rf'\n(?:[#/`]|(?:[^\S\n]|[\x1a"{delimiter}])*\n)'
    if re.search(skipped, "\n" + text.removesuffix("\n") + "\n"):
        return False
    quoted = rf'(?<![^\n{delimiter}])"[^"\n]*(?:""[^"\n]*)*"(?![^\n{delimiter}])'
    return '"' not in text or '"' not in re.sub(quoted, "", text)
