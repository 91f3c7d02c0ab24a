"""How many tokens each of a file's prefix ids stands for."""

import numpy as np
from numpy.typing import NDArray

from cascade.errors import InputError
from cascade.traces.block_ids import ID_BYTES
from cascade.traces.readers.rows import Table
from cascade.traces.readers.values import ABSENT

# On a tie, errors are reported against the earlier one.
_CANDIDATES = (512, 16, 64, 256, 128, 32, 1024, 2048, 4096, 8, 4, 2, 1)


def tokens_per_id(table: Table, given: int | None) -> int | None:
    """Return the given, stated or inferred block size, checked against every row, or None without ids."""
    form, columns = table.layout.form, table.layout.columns
    id_counts = np.fromiter(map(len, table.prefix_ids), np.int64, len(table.line)) // ID_BYTES
    rows = np.flatnonzero((id_counts > 0) & (table.output_tokens > 0))
    if not len(rows):
        return None
    id_counts = id_counts[rows]
    lengths = [table.input_tokens[rows]]
    if form.ids_may_cover_output:
        lengths.append(lengths[0] + table.output_tokens[rows])

    def misfits(size: int) -> NDArray[np.int64]:
        return np.flatnonzero(~np.any([ids_fit(id_counts, tokens, size) for tokens in lengths], axis=0))

    stated = table.block_tokens[rows]
    size = given or (int(stated[np.argmax(stated > 0)]) if stated.max() > 0 else form.fixed_block_tokens)
    if not size and form.usual_block_tokens and not len(misfits(form.usual_block_tokens)):
        size = form.usual_block_tokens
    size = size or _infer(table, {size: len(misfits(size)) for size in _CANDIDATES})
    if len(others := np.flatnonzero((stated != ABSENT) & (stated != size))):
        reason = f"{columns['block_tokens']} is {stated[others[0]]}, but the file is read with {size}"
        raise table.source.error(table.line[rows[others[0]]], reason)
    if len(wrong := misfits(size)):
        tokens = lengths[0][wrong[0]]
        raise table.source.error(
            table.line[rows[wrong[0]]],
            f"{columns['prefix_ids']} has {id_counts[wrong[0]]} ids, but {tokens} tokens in blocks of "
            f"{size} need {-(-tokens // size)}; for another block size, set trace.block_tokens",
        )
    return size


def ids_fit(id_counts: NDArray[np.int64], tokens: NDArray[np.int64], size: int) -> NDArray[np.bool_]:
    """Tools differ on whether a last, partial block has an id."""
    return (tokens // size <= id_counts) & (id_counts <= -(-tokens // size))


def _infer(table: Table, misfits_by_size: dict[int, int]) -> int:
    fewest = min(misfits_by_size.values())
    best = [size for size, misfits in misfits_by_size.items() if misfits == fewest]
    if table.layout.form.usual_block_tokens in best:
        return table.layout.form.usual_block_tokens
    if len(best) > 1 and fewest == 0:
        sizes = " or ".join(map(str, sorted(best)))
        raise InputError(f"{table.source.path}: an id could stand for {sizes} tokens; set trace.block_tokens")
    return best[0]
