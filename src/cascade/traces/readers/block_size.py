"""How many tokens each of a file's prefix ids stands for."""

import numpy as np
from numpy.typing import NDArray

from cascade.errors import InputError
from cascade.traces.block_ids import ID_BYTES
from cascade.traces.readers.rows import Table

# On a tie, errors are reported against the earlier one.
_CANDIDATES = (512, 16, 64, 256, 128, 32, 1024, 2048, 4096, 8, 4, 2, 1)


def tokens_per_id(table: Table, given: int | None) -> int | None:
    """The given, stated or inferred block size, checked against every row. None if there are no ids."""
    form, columns = table.layout.form, table.layout.columns
    rows = [row for row, ids in enumerate(table.prefix_ids) if ids and table.output_tokens[row]]
    if not rows:
        return None
    id_counts = np.array([len(table.prefix_ids[row] or b"") // ID_BYTES for row in rows])
    lengths = [table.input_tokens[rows]]
    if form.ids_may_cover_output:
        lengths.append(lengths[0] + table.output_tokens[rows])

    def misfits(size: int) -> NDArray[np.int64]:
        """Tools differ on whether a last, partial block has an id."""
        fits = [(id_counts == tokens // size) | (id_counts == -(-tokens // size)) for tokens in lengths]
        return np.flatnonzero(~np.any(fits, axis=0))

    stated = next(filter(None, (table.block_tokens[row] for row in rows)), form.fixed_block_tokens)
    size = given or stated or _infer(table, {size: len(misfits(size)) for size in _CANDIDATES})
    for row in rows:
        if table.block_tokens[row] not in (None, size):
            reason = (
                f"{columns['block_tokens']} is {table.block_tokens[row]}, but the file is read with {size}"
            )
            raise table.source.error(table.line[row], reason)
    if len(wrong := misfits(size)):
        tokens = lengths[0][wrong[0]]
        raise table.source.error(
            table.line[rows[wrong[0]]],
            f"{columns['prefix_ids']} has {id_counts[wrong[0]]} ids, but {tokens} tokens in blocks of "
            f"{size} need {-(-tokens // size)}; for another block size, set trace.block_tokens",
        )
    return size


def _infer(table: Table, misfits_by_size: dict[int, int]) -> int:
    fewest = min(misfits_by_size.values())
    best = [size for size, misfits in misfits_by_size.items() if misfits == fewest]
    if table.layout.form.usual_block_tokens in best:
        return table.layout.form.usual_block_tokens
    if len(best) > 1 and fewest == 0:
        sizes = " or ".join(map(str, sorted(best)))
        raise InputError(f"{table.source.path}: an id could stand for {sizes} tokens; set trace.block_tokens")
    return best[0]
