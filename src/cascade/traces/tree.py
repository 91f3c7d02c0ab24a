"""The prefix tree of a trace's prompts."""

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


def compact_tree(parent: ArrayLike, blocks: ArrayLike, leaf: ArrayLike) -> PrefixTree:
    """The PrefixTree of a forest in any order, whose nodes may be unused, empty or split needlessly."""
    parents, lengths, leaves = (np.asarray(values, np.int64).tolist() for values in (parent, blocks, leaf))
    for request, node in enumerate(leaves):
        while node != NO_NODE and lengths[node] == 0:
            node = parents[node]
        leaves[request] = node
    runs, is_boundary = _walk(parents, lengths, leaves)

    number = [NO_NODE] * (len(parents) + 1)  # the spare last entry maps NO_NODE to itself
    new_parent: list[int] = []
    new_blocks: list[int] = []
    for above, run in runs:
        pending = 0
        for node in run:
            pending += lengths[node]
            if is_boundary[node]:
                number[node] = len(new_parent)
                new_parent.append(number[above])
                new_blocks.append(pending)
                above, pending = node, 0
    return PrefixTree(
        np.array(new_parent, np.int32), np.array(new_blocks, np.int32), np.array(number, np.int32)[leaves]
    )


def unshared_tree(input_tokens: ArrayLike, prompt: ArrayLike | None = None) -> PrefixTree:
    """Of prompts with no block in common. Each has one request, unless `prompt` gives each request's."""
    blocks = np.asarray(input_tokens) // BLOCK_TOKENS
    return compact_tree(
        np.full(len(blocks), NO_NODE), blocks, np.arange(len(blocks)) if prompt is None else prompt
    )


def _walk(
    parents: list[int], lengths: list[int], leaves: list[int]
) -> tuple[list[tuple[int, list[int]]], list[bool]]:
    """The nodes that each request is first to reach, with the one above; and where prompts part or end."""
    seen = [False] * len(parents) + [True]  # the spare last entry stops a walk at NO_NODE
    is_boundary = [False] * len(seen)
    runs = []
    for node in leaves:
        is_boundary[node] = True
        run = []
        while not seen[node]:
            if lengths[node]:
                seen[node] = True
                run.append(node)
            node = parents[node]
        is_boundary[node] = True
        if run:
            runs.append((node, run[::-1]))
    return runs, is_boundary
