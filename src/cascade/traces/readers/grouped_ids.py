"""Ids that are grouped in a dict, by the part of the prompt that they name."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from cascade.errors import InputError
from cascade.traces.catalogue import length_files
from cascade.traces.readers import arrow, casts, values
from cascade.traces.readers.arrow import Cells
from cascade.traces.readers.block_size import tokens_per_id
from cascade.traces.readers.cells import Parser, open_source, parse_cells
from cascade.traces.readers.formats import RAGPULSE
from cascade.traces.readers.layout import columns_for
from cascade.traces.readers.rows import Table
from cascade.traces.readers.source import Batch, Source
from cascade.traces.tree import BLOCK_TOKENS

_LENGTH = "token_length"


def with_joined_ids(source: Source) -> Source:
    """Give the source one column of ids in the dict's name, which has its lists end to end."""
    groups = [name for name in source.columns if columns_for([name.rpartition(".")[0]], "prefix_ids")]
    if not groups:
        return source
    joined = groups[0].rpartition(".")[0]
    if set(columns_for(source.columns, "prefix_ids")) - {joined}:
        return source

    def batches(wanted: Sequence[str]) -> Iterator[Batch]:
        for lines, columns in source.batches([*wanted, *groups]):
            own, parts = list(columns[: len(wanted)]), columns[len(wanted) :]
            if joined in wanted:
                own[wanted.index(joined)] = _joined([own[wanted.index(joined)], *parts], len(lines))
            yield Batch(lines, own)

    form = RAGPULSE if f"{joined}.sys_prompt" in groups else source.form
    columns = list(dict.fromkeys([*source.columns, joined]))
    return replace(source, columns=columns, batches=batches, form=form, grouped_ids=joined)


def with_sized_ids(table: Table, block_tokens: int | None) -> Table:
    """Make grouped ids stand for blocks of one size, or else leave them out with a note."""
    name = table.source.grouped_ids
    if name is None or table.layout.columns.get("prefix_ids") != name:
        return table
    if table.layout.form is RAGPULSE and (files := length_files(Path(table.source.path))):
        return _in_blocks(table, {id_: tokens for file in files for id_, tokens in _lengths(file)})
    try:
        tokens_per_id(table, block_tokens)
    except InputError:
        if block_tokens:
            raise
        remedy = (
            "put RAGPulse's files of lengths, from 1_sys_prompt.jsonl on, beside it"
            if table.layout.form is RAGPULSE
            else "trace.block_tokens gives a size"
        )
        note = f"{name} is not read, since no one size of block fits its groups of ids; {remedy}"
        none = np.full(len(table.line), b"", object)
        return replace(table, prefix_ids=none, has_unread_ids=True, notes=(*table.notes, note))
    return replace(table, notes=(*table.notes, f"the groups of {name} are joined, in the order of the file"))


def _joined(parts: Sequence[Cells | None], rows: int) -> list[object]:
    ids: list[list[object]] = [[] for _ in range(rows)]
    for found, index in (arrow.distinct(part) for part in parts if part is not None):
        for row, value in zip(ids, map(found.__getitem__, index), strict=True):
            row += value if isinstance(value, list) else [] if value is None else [value]
    return list(ids)


def _lengths(path: Path) -> Iterator[tuple[int, int]]:
    """Each row has an id, under a name of the file's own, and its length."""
    source = open_source(path, lambda columns: _LENGTH in columns)
    if source.columns[1:2] != [_LENGTH]:
        raise source.error(source.line, f"expected an id and its {_LENGTH}")
    count = Parser(partial(values.count, marks=values.marks("", "point", False)[1]), casts.count)
    columns = [(source.columns[0], Parser(values.session, casts.integer)), (_LENGTH, count)]
    _, cells = parse_cells(source, source.batches(source.columns[:2]), columns)
    return zip(*(each.tolist() for each in cells), strict=True)


def _in_blocks(table: Table, lengths: dict[int, int]) -> Table:
    """A block's id stands for all the pieces up to the one that ends it. Past the known pieces, it is the row's own."""
    prefixes: dict[tuple[int, int], int] = {}
    ids, unknown = np.empty(len(table.line), object), 0
    for row, (packed, tokens) in enumerate(zip(table.prefix_ids, table.input_tokens, strict=True)):
        blocks, prefix, start = np.full(tokens // BLOCK_TOKENS, -1 - row), -1, 0
        for piece in np.frombuffer(packed, np.int64).tolist():
            if piece not in lengths:
                unknown += 1
                break
            prefix, end = prefixes.setdefault((prefix, piece), len(prefixes)), start + lengths[piece]
            blocks[start // BLOCK_TOKENS : end // BLOCK_TOKENS], start = prefix, end
        ids[row] = blocks.tobytes()
    notes = [f"the lengths of the pieces in {table.source.grouped_ids} are from the files beside it"]
    if unknown:
        notes.append(f"{unknown} prompts have a piece of unknown length, and share nothing from there on")
    block_tokens = np.full(len(ids), BLOCK_TOKENS)
    return replace(table, prefix_ids=ids, block_tokens=block_tokens, notes=(*table.notes, *notes))
