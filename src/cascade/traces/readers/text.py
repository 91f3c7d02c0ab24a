"""The rows of a JSONL or CSV file, however an editor or a spreadsheet saved it."""

import codecs
import csv
import json
import re
from collections.abc import Collection, Iterator
from itertools import chain, islice
from pathlib import Path

import msgspec
from tqdm import tqdm

from cascade.errors import InputError
from cascade.traces.readers.formats import KNOWN_COLUMNS, column_key, detect

Record = dict[str, object]  # by column_key
Lines = Iterator[tuple[int, str]]

_HEADER_LINES = 100  # titles and comments may come before the first row
_DELIMITERS = ",;\t|"
_MAX_CELL_CHARS = 2**31 - 1  # a cell may hold a long list of ids
_JSON_ARRAY = re.compile(r"\s*\[\s*\{")
_COMMENT = re.compile(r"#(\s|$)|//|```")  # not a spreadsheet's #N/A
_DECIMAL_COMMA = re.compile(r"\s*[+-]?\d[\d\s]*,\d+([eE][+-]?\d+)?\s*")


class RowError(InputError):
    def __init__(self, path: Path, line: int, reason: object) -> None:
        super().__init__(f"{path}:{line}: {reason}")


def records(path: Path, columns: Collection[str] = ()) -> Iterator[tuple[int, Record]]:
    """Each row with its line number. Blank lines, comments and repeats of the header are left out."""
    lines = _lines(path)
    head = list(islice(lines, _HEADER_LINES))
    if not head:
        raise InputError(f"{path}: the file is empty")
    if _JSON_ARRAY.match("".join(text for _, text in head[:2])):
        raise RowError(path, head[0][0], "a JSON array; write one object on each line, as `jq -c '.[]'` does")
    if any(text.lstrip().startswith("{") for _, text in head[:2]):
        return _json_records(path, chain(head, lines))
    for index, (_, text) in enumerate(head):
        for delimiter in _DELIMITERS:
            keys = [column_key(cell) for cell in next(csv.reader([text[:10_000]], delimiter=delimiter))]
            if set(keys) >= set(map(column_key, columns)) if columns else detect(keys):
                return _csv_records(path, chain(head[index:], lines), delimiter)
    if columns:
        raise RowError(path, head[0][0], f"expected a header with {', '.join(columns)}")
    raise unknown_format(path, head[0][0])


def unknown_format(path: Path, line: int) -> RowError:
    expected = "a JSON object on each line, or a CSV header"
    return RowError(path, line, f"not a known trace format: expected {expected}, with {KNOWN_COLUMNS}")


def _lines(path: Path) -> Lines:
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
                if text.strip(" \t\n\x1a") and not _COMMENT.match(text):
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
        text = codecs.decode(start, encoding, "replace").lstrip("\ufeff")
        plain = sum(char.isascii() for char in text)
        if not re.search(r"[\x00-\x08\x0e-\x19]", text) and plain >= len(text) / 2:
            return encoding
    raise InputError(f"{path}: a binary file, not JSONL or CSV text; unpack or export it first")


def _json_records(path: Path, lines: Lines) -> Iterator[tuple[int, Record]]:
    for line, text in lines:
        try:
            record = _decode(text)
        except json.JSONDecodeError as error:
            raise RowError(path, line, f"invalid JSON at column {error.pos + 1}: {error.msg}") from error
        except (ValueError, RecursionError) as error:
            raise RowError(path, line, f"invalid JSON: {error}") from error
        if not isinstance(record, dict):
            raise RowError(path, line, "expected one JSON object on each line")
        yield line, {column_key(column): value for column, value in record.items()}


def _decode(text: str) -> object:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:
        return json.loads(text)  # slower, but it reads NaN, so that the error can name the field


def _csv_records(path: Path, lines: Lines, delimiter: str) -> Iterator[tuple[int, Record]]:
    rows = _csv_rows(path, lines, delimiter)
    line, header = next(rows)
    keys = [column_key(cell) for cell in header]
    if repeated := [cell for cell, key in zip(header, keys, strict=True) if key and keys.count(key) > 1]:
        raise RowError(path, line, f"the column {repeated[0]} appears twice")
    for line, cells in rows:
        if cells == header or not "".join(cells).strip():
            continue
        if "".join(cells[len(keys) :]).strip():
            raise RowError(path, line, f"{len(cells)} fields, but the header has {len(keys)}")
        if delimiter == ";":  # the mark of a locale with decimal commas
            cells = [cell.replace(",", ".") if _DECIMAL_COMMA.fullmatch(cell) else cell for cell in cells]
        yield line, dict(zip(keys, cells, strict=False))


def _csv_rows(path: Path, lines: Lines, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row with its first line: a quoted cell may run on over the next ones."""
    csv.field_size_limit(_MAX_CELL_CHARS)
    following = (text for _, text in lines)
    for line, text in lines:
        # Strict, or a quote left open would silently swallow the rest of the file.
        reader = csv.reader(chain([text], following), delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            yield line, next(reader)
        except csv.Error as error:
            raise RowError(path, line, f"invalid CSV quoting: {error}") from error
