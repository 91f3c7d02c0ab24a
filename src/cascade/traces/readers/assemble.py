"""From the rows of one or more files to a trace."""

from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cascade.errors import InputError
from cascade.traces.block_ids import tree_from_ids
from cascade.traces.cache import checksum
from cascade.traces.readers.block_size import tokens_per_id
from cascade.traces.readers.rows import Row, Table, read_table
from cascade.traces.trace import Trace, merge
from cascade.traces.tree import BLOCK_TOKENS


def read_trace(name: str, files: Mapping[str, Path], block_tokens: int | None = None) -> Trace:
    """Read a file for each class. The files share a clock, which starts at the first request, but no ids."""
    tables = {class_name: read_table(path) for class_name, path in files.items()}
    start_ns = min(_first_ns(table) for table in tables.values())
    return merge(
        name, [_trace(class_name, table, start_ns, block_tokens) for class_name, table in tables.items()]
    )


def _first_ns(table: Table) -> int:
    times_ns = [row.time_ns for row in table.rows if row.output_tokens]
    if not times_ns:
        raise InputError(f"{table.path}: no request has any output tokens")
    return min(times_ns)


def _trace(class_name: str, table: Table, start_ns: int, block_tokens: int | None) -> Trace:
    block_tokens = tokens_per_id(table, block_tokens)
    kept = [index for index, row in enumerate(table.rows) if row.output_tokens]
    rows = [table.rows[index] for index in kept]
    input_tokens = [row.input_tokens for row in rows]
    return Trace(
        name=class_name,
        arrival_s=np.array([(row.time_ns - start_ns) / 10**9 for row in rows]),
        input_tokens=np.array(input_tokens, np.int64),
        output_tokens=np.array([row.output_tokens for row in rows], np.int64),
        class_id=np.zeros(len(rows), np.int32),
        conversation=_conversations(table.rows)[kept],
        tree=tree_from_ids([row.ids for row in rows], input_tokens, block_tokens or BLOCK_TOKENS),
        classes=(class_name,),
        synthetic=any(row.synthetic for row in rows),
        checksums={table.path.name: checksum(table.path)},
        notes=tuple(f"{table.path.name}: {note}" for note in _notes(table, rows, block_tokens)),
    ).in_arrival_order()


def _conversations(rows: list[Row]) -> NDArray[np.int64]:
    """A label for each row, equal where rows share a chat or are linked through parents, in any order."""
    leader = list(range(len(rows)))  # a union-find over the rows

    def find(index: int) -> int:
        while leader[index] != index:
            leader[index] = leader[leader[index]]
            index = leader[index]
        return index

    first_mention: dict[str, int] = {}
    for index, row in enumerate(rows):
        for chat in filter(None, (row.chat, row.parent_chat)):
            leader[find(index)] = find(first_mention.setdefault(chat, index))
    return np.array([find(index) for index in range(len(rows))], np.int64)


def _notes(table: Table, kept: list[Row], block_tokens: int | None) -> list[str]:
    times = "as date-times" if table.is_dated else f"in {table.form.time_unit}"
    ids = (
        f"{block_tokens} tokens to a prefix id" if block_tokens else "no prefix ids, so prompts share nothing"
    )
    notes = [f"{table.form.name} format, times {times}, {ids}"]
    if any(row.synthetic for row in kept):
        notes.append("its rows are marked as synthetic")
    if skipped := len(table.rows) - len(kept):
        notes.append(f"skipped {skipped} of {len(table.rows)} rows, which have no output tokens")
    if block_tokens and (bare := sum(not row.ids and row.input_tokens >= block_tokens for row in kept)):
        notes.append(f"{bare} of {len(kept)} prompts have no prefix ids, and share nothing")
    if any(earlier.time_ns > later.time_ns for earlier, later in pairwise(kept)):
        notes.append("rows were out of time order, and have been sorted")
    return notes
