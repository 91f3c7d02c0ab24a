"""The rows of a JSONL or CSV file, however an editor or a spreadsheet saved it."""

import codecs
import csv
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import msgspec
from tqdm import tqdm

from cascade.errors import InputError
from cascade.traces.readers.formats import KNOWN_COLUMNS, column_key, detect

Record = dict[str, object]  # by column_key

_HEADER_LINES = 100  # titles and comments may come before the first row
_DELIMITERS = ",;\t|"
_MAX_CELL_CHARS = 2**31 - 1  # a cell may hold a long list of ids
_DECIMAL_COMMA = re.compile(r"\s*[+-]?\d+,\d+([eE][+-]?\d+)?\s*")


class RowError(InputError):
    def __init__(self, path: Path, line: int, reason: object) -> None:
        super().__init__(f"{path}:{line}: {reason}")


def records(path: Path) -> Iterator[tuple[int, Record]]:
    """Each row with its line number. Blank lines, and those that start with #, are left out."""
    lines = _lines(path)
    head = list(islice(lines, _HEADER_LINES))
    if not head:
        raise InputError(f"{path}: the file is empty")
    if any(text.lstrip().startswith("{") for _, text in head[:2]):
        return _json_records(path, chain(head, lines))
    for index, (_, text) in enumerate(head):
        for delimiter in _DELIMITERS:
            keys = [column_key(cell) for cell in next(csv.reader([text[:10_000]], delimiter=delimiter))]
            if detect(keys):
                return _csv_records(path, chain(head[index:], lines), delimiter)
    raise unknown_format(path, head[0][0])


def unknown_format(path: Path, line: int) -> RowError:
    expected = "a JSON object on each line, or a CSV header"
    return RowError(path, line, f"not a known trace format: expected {expected}, with {KNOWN_COLUMNS}")


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    try:
        size = path.stat().st_size
        with (
            path.open(encoding=_encoding(path), errors="replace") as file,
            tqdm(
                desc=path.name, total=size, unit="B", unit_scale=True, delay=1, leave=False, disable=None
            ) as bar,
        ):
            for line, text in enumerate(file, 1):
                bar.update(len(text))
                text = text.lstrip("\ufeff")  # files joined end to end have a byte order mark each
                if text.strip(" \t\n\x1a") and not text.startswith("#"):
                    yield line, text
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except UnicodeError as error:
        raise InputError(f"{path}: {error}") from error


def _encoding(path: Path) -> str:
    """Other 8-bit encodings pass as UTF-8, since every field that is read is ASCII."""
    with path.open("rb") as file:
        start = file.read(4096)
    for encoding in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"):
        text = codecs.decode(start, encoding, "replace")
        plain = sum(char.isascii() for char in text)
        if not re.search(r"[\x00-\x08\x0e-\x19]", text) and plain >= len(text) / 2:
            return encoding
    raise InputError(f"{path}: a binary file, not JSONL or CSV text; unpack or export it first")


def _json_records(path: Path, lines: Iterator[tuple[int, str]]) -> Iterator[tuple[int, Record]]:
    decoder = msgspec.json.Decoder(Record)
    for line, text in lines:
        try:
            record = decoder.decode(text)
        except (msgspec.DecodeError, RecursionError) as error:
            raise RowError(path, line, f"expected one JSON object on each line: {error}") from error
        yield line, {column_key(column): value for column, value in record.items()}


def _csv_records(
    path: Path, lines: Iterator[tuple[int, str]], delimiter: str
) -> Iterator[tuple[int, Record]]:
    line = 0

    def texts() -> Iterator[str]:
        nonlocal line
        for line, text in lines:  # noqa: B007
            yield text

    csv.field_size_limit(_MAX_CELL_CHARS)
    rows = csv.reader(texts(), delimiter=delimiter, skipinitialspace=True)
    keys = [column_key(cell) for cell in next(rows)]
    if repeated := [key for key in keys if key and keys.count(key) > 1]:
        raise RowError(path, line, f"the column {repeated[0]} appears twice")
    for cells in rows:
        if not "".join(cells).strip() or (
            column_key(cells[0]) == keys[0] and [*map(column_key, cells)] == keys
        ):
            continue  # a spreadsheet's empty row, or the header again
        if "".join(cells[len(keys) :]).strip():
            raise RowError(path, line, f"{len(cells)} fields, but the header has {len(keys)}")
        if delimiter == ";":  # the mark of a locale with decimal commas
            cells = [cell.replace(",", ".") if _DECIMAL_COMMA.fullmatch(cell) else cell for cell in cells]
        yield line, dict(zip(keys, cells, strict=False))
