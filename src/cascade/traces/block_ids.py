"""From the block ids that trace files hold to the prefix tree, and back."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cascade.traces.tree import BLOCK_TOKENS, NO_NODE, PrefixTree, compact_tree, sums_from_top, unshared_tree

ID_BYTES = 8
_COMPARED_AT_ONCE = 2**18


def tree_from_ids(ids: Sequence[bytes], input_tokens: ArrayLike, tokens_per_id: int) -> PrefixTree:
    """Build the tree of prompts given as packed 64-bit ids. Tokens past a prompt's last id are its own.

    Prompts share a block only if they share every id up to it, so an id may name content or a prefix.
    In sorted order, a prompt leaves the tree where it parts from the one before.
    """
    if not any(ids):  # as in the largest real traces, where sorting would take most of the time
        return unshared_tree(input_tokens)
    tokens = np.asarray(input_tokens, np.int64)
    counts = np.fromiter(map(len, ids), np.int64, len(ids)) // ID_BYTES
    all_ids, starts = np.frombuffer(b"".join(ids), np.int64), counts.cumsum() - counts
    order = _sorted_order(ids, all_ids.take(starts, mode="clip"))
    counts = counts[order]
    equal_ids = _equal_ids(all_ids, starts[order], counts)
    # Among prompts with just the same ids, the shorter come first.
    known_tokens = np.minimum(counts * tokens_per_id, tokens[order])
    group = np.append(0, np.cumsum(equal_ids < np.maximum(counts[:-1], counts[1:])))
    by_length = np.argsort(group * (known_tokens.max() + 1) + known_tokens, kind="stable")
    order, known_tokens = order[by_length], known_tokens[by_length]
    shared = np.minimum(equal_ids * tokens_per_id, np.minimum(known_tokens[:-1], known_tokens[1:]))
    parent, blocks = _sorted_forest(tokens[order] // BLOCK_TOKENS, shared // BLOCK_TOKENS)
    leaf = np.empty_like(order)
    leaf[order] = np.arange(len(order))
    return compact_tree(parent, blocks, leaf)


def _sorted_order(ids: Sequence[bytes], first_ids: NDArray[np.int64]) -> NDArray[np.int64]:
    """Sort the prompts by their ids. Those whose first id is unique share nothing, so they come last as they are."""
    _, index, uses = np.unique(first_ids, return_inverse=True, return_counts=True)
    is_alone = uses[index] == 1
    others = sorted(np.flatnonzero(~is_alone).tolist(), key=ids.__getitem__)
    return np.append(np.array(others, np.int64), np.flatnonzero(is_alone))


def _equal_ids(
    ids: NDArray[np.int64], starts: NDArray[np.int64], counts: NDArray[np.int64]
) -> NDArray[np.int64]:
    """Count the leading ids that each prompt has in common with the next. A prompt is a slice of `ids`."""
    most = np.minimum(counts[:-1], counts[1:])
    equal = np.zeros_like(most)
    pairs = np.flatnonzero(most)
    width = 1
    while len(pairs):
        ahead = equal[pairs, None] + np.arange(width)
        first, second = (ids.take(starts[each, None] + ahead, mode="clip") for each in (pairs, pairs + 1))
        run = np.logical_and.accumulate(first == second, axis=1).sum(axis=1)
        equal[pairs] += run
        pairs = pairs[(run == width) & (equal[pairs] < most[pairs])]
        width = min(2 * width, _COMPARED_AT_ONCE // (len(pairs) + 1) + 1)
    return np.minimum(equal, most)


def _sorted_forest(
    lengths: NDArray[np.int64], shared: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the parents and blocks of a forest whose first nodes end the prompts. Some nodes are empty.

    The prompts are in sorted order and have these `lengths`. Each has `shared` blocks in common with the next.
    """
    # Gap g lies between prompts g - 1 and g, which part at its depth. It belongs to a fork, and the fork's
    # prompts reach to the nearest shallower gap on each side. The deeper of those two is the fork above.
    depth = np.concatenate([[0], shared, [0]])
    left, right = _shallower_before(depth), len(lengths) - _shallower_before(depth[::-1])[::-1]
    gaps = np.flatnonzero(depth)
    _, first, fork = np.unique(left[gaps] * len(depth) + right[gaps], return_index=True, return_inverse=True)
    node_of_gap = np.full(len(depth), NO_NODE)
    node_of_gap[gaps] = len(lengths) + fork
    forks, prompts = gaps[first], np.arange(len(lengths))
    before, after = np.append(prompts, left[forks]), np.append(prompts + 1, right[forks])
    above = np.where(depth[before] > depth[after], before, after)
    return node_of_gap[above], np.append(lengths, depth[forks]) - depth[above]


def _shallower_before(depth: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return for each positive depth the index of the nearest smaller one before it. The first must be 0."""
    nearest = np.arange(len(depth)) - 1
    unsettled = np.flatnonzero(depth)
    while len(unsettled := unsettled[depth[nearest[unsettled]] >= depth[unsettled]]):
        nearest[unsettled] = nearest[nearest[unsettled]]
    return nearest


def ids_from_tree(
    tree: PrefixTree, input_tokens: Sequence[int], tokens_per_id: int = BLOCK_TOKENS
) -> Iterator[list[int]]:
    """Yield each prompt's ids, which are equal only where the whole prefixes up to them are.

    `tokens_per_id` must be a multiple of 16. A last, partial block gets an id that no other has.
    """
    blocks_per_id = tokens_per_id // BLOCK_TOKENS
    depth = sums_from_top(tree.parent, tree.blocks)
    ids_by_node = depth // blocks_per_id - (depth - tree.blocks) // blocks_per_id  # those that end in it
    first_id = [0, *np.cumsum(ids_by_node).tolist()]
    starts, nodes = tree.paths()
    for request, tokens in enumerate(input_tokens):
        ids: list[int] = []
        for node in nodes[starts[request] : starts[request + 1]].tolist():
            ids.extend(range(first_id[node], first_id[node + 1]))
        if tokens % tokens_per_id:
            ids.append(first_id[-1] + request)
        yield ids
