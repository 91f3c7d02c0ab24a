"""The rows of a JSONL or CSV file, however an editor or a spreadsheet saved it."""

import csv
import json
import re
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal, InvalidOperation
from itertools import chain, islice
from pathlib import Path

import msgspec

from cascade.config.schema import flatten
from cascade.errors import InputError
from cascade.traces import limits, names
from cascade.traces.readers.source import RowError, Rows, Source
from cascade.traces.readers.stream import Lines, lines

_HEAD_LINES = 100  # in which the columns are looked for: titles and comments may come first
_DELIMITERS = ",;\t|"
_DECODER = msgspec.json.Decoder(float_hook=Decimal)  # a float would lose the last digits of an epoch time
_JSON_ARRAY = re.compile(r"\s*\[\s*\{")
_FILLER = re.compile(r"[\s\x1a]*$|#(\s|$)|//|```")  # a blank line or a comment, but not a spreadsheet's #N/A


def text_source(path: Path, is_header: Callable[[list[str]], bool]) -> Source:
    rest = lines(path)
    head = list(islice(_content(rest), 1))
    head += islice(rest, _HEAD_LINES)
    content = list(_content(iter(head)))
    if not content:
        raise InputError(f"{path}: the file is empty")
    if _JSON_ARRAY.match("".join(text for _, text in content[:2])):
        raise RowError(path, head[0][0], "a JSON array; write one object on each line, as `jq -c '.[]'` does")

    def csv_from(line: int, delimiter: str) -> Source:
        return _csv_source(path, chain((each for each in head if each[0] >= line), rest), delimiter)

    tables = []  # where one could start. With no known header, the first serves to name the columns
    for index, (line, text) in enumerate(content):
        if text.lstrip().startswith("{"):
            return _json_source(path, content[index:], _content(rest))
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([text[:10_000]], delimiter=delimiter, skipinitialspace=True))
            if is_header(cells):
                return csv_from(line, delimiter)
            if len(cells) >= 3:
                tables.append((line, delimiter))
    return csv_from(*tables[0]) if tables else csv_from(content[0][0], ",")


def _content(numbered: Lines) -> Lines:
    return (each for each in numbered if not _FILLER.match(each[1]))


def _json_source(path: Path, head: list[tuple[int, str]], rest: Lines) -> Source:
    def rows(columns: Sequence[str]) -> Rows:
        keys = [names.key(column) for column in columns]
        for line, text in chain(head, rest):
            record = {names.key(column): value for column, value in _json_fields(path, line, text)}
            yield line, [record.get(key) for key in keys]

    found = {names.key(column): column for each in head for column, _ in _json_fields(path, *each)}
    return Source(path, head[0][0], list(found.values()), rows)


def _json_fields(path: Path, line: int, text: str) -> list[tuple[str, object]]:
    """Nested ones are under dotted names, such as usage.prompt_tokens."""
    try:
        record = _decode(text)
        if isinstance(record, dict):
            return list(flatten(record))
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


def _csv_source(path: Path, numbered: Lines, delimiter: str) -> Source:
    split = _csv_rows(path, numbered, delimiter)
    header_line, header = next(split)
    keys = [names.key(cell) for cell in header]

    def rows(columns: Sequence[str]) -> Rows:
        wanted = [names.key(column) for column in columns]
        for column, key in zip(columns, wanted, strict=True):
            if keys.count(key) > 1:
                raise RowError(path, header_line, f"the column {column} appears twice")
        places = [keys.index(key) if key in keys else None for key in wanted]
        for line, cells in split:
            if cells == header or not "".join(cells).strip():
                continue
            if len(cells) > len(keys) and "".join(cells[len(keys) :]).strip():
                raise RowError(path, line, f"{len(cells)} fields, but the header has {len(keys)}")
            yield line, [cells[at] if at is not None and at < len(cells) else None for at in places]

    return Source(path, header_line, [cell.strip() for cell in header], rows, semicolons=delimiter == ";")


def _csv_rows(path: Path, numbered: Lines, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row with its first line. A quoted cell may run on, over lines that look blank or like comments."""
    csv.field_size_limit(limits.MAX_LINE_CHARS)
    following = (text for _, text in numbered)
    for line, text in _content(numbered):
        if '"' not in text:
            yield line, text.rstrip("\n").split(delimiter)
            continue
        # Strict, or a quote left open would silently swallow the rest of the file.
        reader = csv.reader(chain([text], following), delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            yield line, next(reader)
        except csv.Error as error:
            raise RowError(path, line, f"invalid CSV quoting: {error}") from error
