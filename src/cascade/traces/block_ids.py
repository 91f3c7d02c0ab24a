"""From the block ids that trace files hold to the prefix tree, and back."""

from collections.abc import Iterator, Sequence

import numpy as np

from cascade.traces.tree import BLOCK_TOKENS, NO_NODE, PrefixTree, compact_tree, sums_from_top, unshared_tree

ID_BYTES = 8


def tree_from_ids(ids: Sequence[bytes], input_tokens: Sequence[int], tokens_per_id: int) -> PrefixTree:
    """Build the tree of prompts given as packed 64-bit ids. Tokens past a prompt's last id are its own.

    Prompts share a block only if they share every id up to it, so an id may name content or a prefix.
    In sorted order, a prompt leaves the tree where it parts from the one before.
    """
    if not any(ids):  # as in the largest real traces, where sorting would take most of the time
        return unshared_tree(input_tokens)
    known_tokens = [
        min(len(packed) // ID_BYTES * tokens_per_id, tokens)
        for packed, tokens in zip(ids, input_tokens, strict=True)
    ]
    parent: list[int] = []
    blocks: list[int] = []
    leaf = [NO_NODE] * len(ids)
    path = [(NO_NODE, 0)]  # of the previous prompt: each node, and the blocks down to its end

    def extend_path(depth: int) -> None:
        above, above_depth = path[-1]
        path.append((len(parent), depth))
        parent.append(above)
        blocks.append(depth - above_depth)

    previous_ids, previous_tokens = b"", 0
    for packed, tokens, request in sorted(zip(ids, known_tokens, range(len(ids)), strict=True)):
        equal_tokens = _equal_ids(previous_ids, packed) * tokens_per_id
        shared = min(equal_tokens, previous_tokens, tokens) // BLOCK_TOKENS
        previous_ids, previous_tokens = packed, tokens
        while path[-1][1] > shared:
            node, depth = path.pop()
            if path[-1][1] < shared:  # the prompts part inside this node
                extend_path(shared)
                parent[node], blocks[node] = path[-1][0], depth - shared
        if input_tokens[request] // BLOCK_TOKENS > shared:
            extend_path(input_tokens[request] // BLOCK_TOKENS)
        leaf[request] = path[-1][0]
    return compact_tree(parent, blocks, leaf)


def _equal_ids(first: bytes, second: bytes) -> int:
    """How many leading ids are equal."""
    if first[:ID_BYTES] != second[:ID_BYTES] or not first:
        return 0
    count = min(len(first), len(second)) // ID_BYTES
    differs = np.frombuffer(first, np.int64, count) != np.frombuffer(second, np.int64, count)
    position = int(differs.argmax())
    return position if differs[position] else count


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
