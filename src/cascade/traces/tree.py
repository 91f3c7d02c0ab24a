"""The prefix tree of a trace's prompts."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

BLOCK_TOKENS = 16
NO_NODE = -1


@dataclass(frozen=True)
class PrefixTree:
    """Every prompt's full 16-token blocks, as runs that are split only where prompts diverge or end.

    A prompt is thus a path of whole nodes, whose blocks sum to input_tokens // 16. Nodes are numbered in the
    order in which requests first reach them, so equal prompts give equal arrays, however the tree was made.
    """

    parent: NDArray[np.int32]  # by node; NO_NODE at the top, else a lower number
    blocks: NDArray[np.int32]  # by node; at least 1
    leaf: NDArray[np.int32]  # by request; NO_NODE for a prompt with no full block
    # By request, where the trace shows that replies are reused: the node with the last full block that is known of
    # the prompt and its reply together, of (input_tokens + output_tokens - 1) // 16 at most. It is at or below `leaf`.
    reply_leaf: NDArray[np.int32] | None = None

    def take(self, requests: NDArray[np.int64]) -> "PrefixTree":
        """The tree of these requests alone, in this order."""
        reply_leaf = None if self.reply_leaf is None else self.reply_leaf[requests]
        return compact_tree(self.parent, self.blocks, self.leaf[requests], reply_leaf)

    def new_blocks(self) -> NDArray[np.int64]:
        """By request, the blocks of its prompt that no earlier prompt or reused reply has."""
        reply_leaf = self.leaf if self.reply_leaf is None else self.reply_leaf
        reached = np.maximum.accumulate(np.column_stack([self.leaf, reply_leaf]).ravel())
        known: NDArray[np.int64] = np.append(0, self.blocks.cumsum())[reached + 1]
        return np.diff(known, prepend=0)[::2]

    def paths(self) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
        """Return (starts, nodes): request r's nodes, top first, are nodes[starts[r]:starts[r + 1]]."""
        levels = []
        requests = np.flatnonzero(self.leaf != NO_NODE)
        nodes = self.leaf[requests]
        depth = np.zeros(len(self.leaf), np.int64)
        while len(requests):
            levels.append((requests, nodes))
            depth[requests] += 1
            nodes = self.parent[nodes]
            requests, nodes = requests[nodes != NO_NODE], nodes[nodes != NO_NODE]
        starts = np.concatenate([[0], np.cumsum(depth)])
        flat = np.empty(starts[-1], np.int32)
        for height, (requests, nodes) in enumerate(levels):
            flat[starts[requests + 1] - 1 - height] = nodes
        return starts, flat


def compact_tree(
    parent: ArrayLike, blocks: ArrayLike, leaf: ArrayLike, reply_leaf: ArrayLike | None = None
) -> PrefixTree:
    """Return the PrefixTree of a forest in any order, whose nodes may be unused, empty or split needlessly."""
    if reply_leaf is not None:
        both = compact_tree(parent, blocks, np.column_stack([leaf, reply_leaf]).ravel())
        return PrefixTree(both.parent, both.blocks, both.leaf[::2].copy(), both.leaf[1::2].copy())
    # A spare last node stands above the whole forest, so that NO_NODE is an index like any other.
    parents = np.append(np.asarray(parent, np.int32), np.int32(NO_NODE))
    lengths = np.append(np.asarray(blocks, np.int64), 0)
    nonempty = _nearest(parents, lengths > 0)
    parents, leaves = nonempty[parents], nonempty[np.asarray(leaf, np.int64)]

    first_request = np.full(len(parents), len(leaves))  # to reach each node
    np.minimum.at(first_request, leaves, np.arange(len(leaves)))
    for nodes, ancestors in _doubling(parents):
        np.minimum.at(first_request, ancestors, first_request[nodes])
    is_used = (first_request < len(leaves)) & (lengths > 0)
    is_kept = np.bincount(parents[is_used] % len(parents), minlength=len(parents)) > 1
    is_kept[leaves] = True  # the kept nodes are those where prompts part or end
    is_kept[NO_NODE] = False

    depth = sums_from_top(parents, lengths)
    kept = np.flatnonzero(is_kept)
    kept = kept[np.argsort(first_request[kept] * (depth.max() + 1) + depth[kept])]
    above = _nearest(parents, is_kept)[parents[kept]]
    number = np.full(len(parents), NO_NODE, np.int32)
    number[kept] = np.arange(len(kept))
    return PrefixTree(number[above], (depth[kept] - depth[above]).astype(np.int32), number[leaves])


def unshared_tree(input_tokens: ArrayLike, prompt: ArrayLike | None = None) -> PrefixTree:
    """Return the tree of prompts that share no block. Each is one request's, unless `prompt` says whose."""
    blocks = np.asarray(input_tokens) // BLOCK_TOKENS
    return compact_tree(
        np.full(len(blocks), NO_NODE), blocks, np.arange(len(blocks)) if prompt is None else prompt
    )


def sums_from_top(parent: NDArray[np.int32], values: ArrayLike) -> NDArray[np.int64]:
    """Return for each node the sum of its own value and those of all nodes above it."""
    sums = np.array(values, np.int64)
    for nodes, ancestors in _doubling(parent):
        sums[nodes] += sums[ancestors]
    return sums


def _doubling(parent: NDArray[np.int32]) -> Iterator[tuple[NDArray[np.int64], NDArray[np.int32]]]:
    """Yield the nodes that have an ancestor 1 level up, with those ancestors; then 2 levels, 4, 8 and so on."""
    ancestor = parent.copy()
    nodes = np.arange(len(parent))
    while len(nodes := nodes[ancestor[nodes] != NO_NODE]):
        above = ancestor[nodes]
        yield nodes, above
        ancestor[nodes] = ancestor[above]


def _nearest(parent: NDArray[np.int32], is_marked: NDArray[np.bool_]) -> NDArray[np.int32]:
    """Return for each node the lowest marked one at or above it, or NO_NODE. The last node is the spare."""
    nearest = np.where(is_marked, np.arange(len(parent), dtype=np.int32), parent)
    nodes = np.flatnonzero(~is_marked)
    while len(nodes := nodes[(nearest[nodes] != NO_NODE) & ~is_marked[nearest[nodes]]]):
        nearest[nodes] = nearest[nearest[nodes]]
    return nearest
