"""The prefix tree of texts that each open with part of an earlier one."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cascade.traces.tree import NO_NODE, PrefixTree, compact_tree, sums_from_top

Blocks = NDArray[np.int64]


def branching_tree(base: NDArray[np.int64], shared: Blocks, blocks: Blocks) -> PrefixTree:
    """Each prompt has `blocks` blocks. It opens with `shared` of the prompt `base`, and the rest are new."""
    return _tree(base, shared, blocks, [(np.arange(len(base)), blocks)])


def continued(tree: PrefixTree, base: NDArray[np.int64], shared: Blocks, blocks: Blocks) -> PrefixTree:
    """Give the requests that have a `base` new prompts, as `branching_tree` does. The others keep theirs.

    What a prompt shares past the end of its base's prompt is that request's reply, which the tree then holds.
    """
    depth, nodes = _depths(tree), len(tree.parent)
    is_new, own = base != NO_NODE, tree.leaf if tree.reply_leaf is None else tree.reply_leaf
    with_reply = np.where(is_new, blocks, depth[own])
    np.maximum.at(with_reply, base[is_new], shared[is_new])
    requests = nodes + np.arange(len(base))
    return _tree(
        np.append(tree.parent, np.where(is_new, nodes + base, own)),
        np.append(depth[tree.parent], np.where(is_new, shared, depth[own])),
        np.append(depth[:NO_NODE], with_reply),
        [(requests, blocks), (requests, with_reply)][: 1 + (with_reply > blocks).any()],
    )


def with_prompts_cut(tree: PrefixTree, blocks: Blocks) -> PrefixTree:
    """Return the tree in which each prompt has only these first `blocks`, and the rest are its reply's."""
    depth = _depths(tree)
    ends = [(tree.leaf, blocks), (tree.leaf, depth[tree.leaf])]
    return _tree(tree.parent, depth[tree.parent], depth[:NO_NODE], ends)


def with_replies_cut(tree: PrefixTree, most: Blocks) -> PrefixTree:
    """Return the tree in which no request's prompt and reply together have over `most` blocks."""
    if tree.reply_leaf is None:
        return tree
    depth = _depths(tree)
    prompts, replies = depth[tree.leaf], depth[tree.reply_leaf]
    if (replies <= most).all():
        return tree
    ends = [(tree.leaf, prompts), (tree.reply_leaf, np.maximum(np.minimum(replies, most), prompts))]
    return _tree(tree.parent, depth[tree.parent], depth[:NO_NODE], ends)


def _depths(tree: PrefixTree) -> Blocks:
    return np.append(sums_from_top(tree.parent, tree.blocks), 0)  # the spare last entry is NO_NODE's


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
