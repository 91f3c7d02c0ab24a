"""Whether a text file is JSONL, other JSON or CSV, and where its table starts."""

import csv
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from itertools import islice
from pathlib import Path

from cascade.errors import InputError
from cascade.traces.readers.delimited import csv_source
from cascade.traces.readers.documents import OPENS_AN_ARRAY, check_objects, json_objects
from cascade.traces.readers.jsonl import json_source
from cascade.traces.readers.records import document_source
from cascade.traces.readers.source import RowError, Source
from cascade.traces.readers.stream import TextFile, content

_HEAD_LINES = 100  # in which the columns are looked for: titles and comments may come first
_DELIMITERS = ",;\t|"


def text_source(path: Path, is_header: Callable[[list[str]], bool]) -> Source:
    file = TextFile(path)
    with file.cursor() as cursor:
        head = list(islice(content(cursor.lines()), 1))
        head += content(islice(cursor.lines(), _HEAD_LINES))
    if not head:
        raise InputError(f"{path}: the file is empty")

    # Where a table could start. With no known header, the first serves to name the columns.
    tables: list[tuple[int, str]] = []
    for index, (line, text) in enumerate(head):
        if text.lstrip().startswith("{"):
            try:
                return json_source(file, head[index:])
            except RowError as error:
                if error.line != line:
                    raise
        if text.lstrip().startswith("{") or (OPENS_AN_ARRAY.match(text) and not tables):
            check_objects(file)
            return document_source(path, partial(json_objects, file, line, Decimal))
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([text[:10_000]], delimiter=delimiter, skipinitialspace=True))
            if is_header(cells):
                return csv_source(file, line, delimiter)
            if len(cells) >= 3:
                tables.append((line, delimiter))
    return csv_source(file, *tables[0]) if tables else csv_source(file, head[0][0], ",")
