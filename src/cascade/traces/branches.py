"""The prefix tree of texts that each open with part of an earlier one."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cascade.traces.tree import NO_NODE, PrefixTree, compact_tree, sums_from_top

Blocks = NDArray[np.int64]


def branching_tree(
    base: NDArray[np.int64], shared: Blocks, blocks: Blocks, reply_blocks: Blocks | None = None
) -> PrefixTree:
    """Each request opens with `shared` blocks of the earlier request `base`, and the rest of it is new.

    Its prompt has `blocks` blocks. With its reply it has `reply_blocks`, all of which a later one may share.
    """
    ends = [blocks] if reply_blocks is None else [blocks, reply_blocks]
    return _tree(base, shared, ends[-1], [(np.arange(len(base)), end) for end in ends])


def with_replies_cut(tree: PrefixTree, most: Blocks) -> PrefixTree:
    """Return the tree in which no request's prompt and reply together have over `most` blocks."""
    if tree.reply_leaf is None:
        return tree
    depth = np.append(sums_from_top(tree.parent, tree.blocks), 0)  # the spare last entry is NO_NODE's
    prompts, replies = depth[tree.leaf], depth[tree.reply_leaf]
    if (replies <= most).all():
        return tree
    ends = [(tree.leaf, prompts), (tree.reply_leaf, np.maximum(np.minimum(replies, most), prompts))]
    return _tree(tree.parent, depth[tree.parent], depth[:NO_NODE], ends)


def _tree(
    base: NDArray[np.integer],
    shared: Blocks,
    blocks: Blocks,
    ends: Sequence[tuple[NDArray[np.integer], Blocks]],
) -> PrefixTree:
    """`ends` gives the leaves, and then perhaps the replies' leaves: each as a text, and a depth in it."""
    # A place is a text and a depth. It belongs to the first text that had the block before it.
    owner = np.concatenate([base, *(text for text, _ in ends), np.arange(len(base))]).astype(np.int64)
    depth = np.concatenate([shared, *(end for _, end in ends), blocks])
    owner[depth == 0] = NO_NODE
    unsettled = np.flatnonzero(depth)
    while len(unsettled := unsettled[shared[owner[unsettled]] >= depth[unsettled]]):
        owner[unsettled] = owner[owner[unsettled]]

    # A node ends at each place. The first node of a text hangs from the place where that text branches off.
    places = np.flatnonzero(depth)
    _, first, number = np.unique(
        owner[places] * (depth.max() + 1) + depth[places], return_index=True, return_inverse=True
    )
    node = np.full(len(depth), NO_NODE)
    node[places] = number
    text, node_depth = owner[places[first]], np.append(depth[places[first]], 0)
    is_first = np.diff(text, prepend=NO_NODE) != 0
    parent = np.where(is_first, node[text], np.arange(len(text)) - 1)
    leaves = np.split(node[len(base) : len(node) - len(base)], len(ends))
    return compact_tree(parent, node_depth[:NO_NODE] - node_depth[parent], *leaves)
