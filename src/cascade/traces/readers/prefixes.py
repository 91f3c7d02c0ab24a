"""The prefix tree that a table's ids give, or its groups of prompts with one prefix."""

import numpy as np
from numpy.typing import NDArray

from cascade.traces.block_ids import ID_BYTES, tree_from_ids
from cascade.traces.branches import branching_tree, with_prompts_cut
from cascade.traces.readers.block_size import ids_fit
from cascade.traces.readers.rows import Table
from cascade.traces.tree import BLOCK_TOKENS, NO_NODE, PrefixTree


def prefix_tree(
    table: Table, rows: NDArray[np.int64], session: NDArray[np.int64], tokens_per_id: int
) -> PrefixTree:
    """Return the tree of these rows. `session` has an entry for each of them."""
    ids: list[bytes] = table.prefix_ids[rows].tolist()
    prompts, replies = table.input_tokens[rows], table.output_tokens[rows]
    if "prefix_group" in table.other_cells and not any(ids):
        return _group_tree(table.cells("prefix_group")[rows], table.cells("prefix_length")[rows], prompts)
    if (is_local := table.cells("id_scope")[rows] == 1).any():
        ids = _kept_apart(ids, np.where(is_local, session, -1).tolist())
    if table.layout.reads_sessions and table.layout.form.ids_may_cover_output:
        counts = np.fromiter(map(len, ids), np.int64, len(ids)) // ID_BYTES
        covers = (counts > 0) & ids_fit(counts, prompts + replies, tokens_per_id)
        if (covers & ~ids_fit(counts, prompts, tokens_per_id)).any():
            # A reply's last token is never computed.
            whole = tree_from_ids(ids, prompts + covers * (replies - 1), tokens_per_id)
            return with_prompts_cut(whole, prompts // BLOCK_TOKENS)
    return tree_from_ids(ids, prompts, tokens_per_id)


def _group_tree(
    group: NDArray[np.int64], prefix: NDArray[np.int64], prompts: NDArray[np.int64]
) -> PrefixTree:
    """Each prompt opens with the start of its group's longest prefix."""
    longest_first = np.argsort(-prefix, kind="stable")
    _, first, number = np.unique(group[longest_first], return_index=True, return_inverse=True)
    base = np.empty_like(longest_first)
    base[longest_first] = longest_first[first][number]
    shared = np.where(base == np.arange(len(base)), 0, prefix // BLOCK_TOKENS)
    return branching_tree(np.where(shared, base, NO_NODE), shared, prompts // BLOCK_TOKENS)


def _kept_apart(ids: list[bytes], scopes: list[int]) -> list[bytes]:
    """Number the first ids afresh, so that prompts of different scopes part at once."""
    number: dict[tuple[int, bytes], int] = {}
    return [
        each and number.setdefault((scope, each[:ID_BYTES]), len(number)).to_bytes(ID_BYTES) + each[ID_BYTES:]
        for each, scope in zip(ids, scopes, strict=True)
    ]
