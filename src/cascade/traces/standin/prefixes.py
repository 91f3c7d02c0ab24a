"""What the stand-in's prompts share: system prompts, and the history of a conversation."""

import numpy as np
from numpy.typing import NDArray

from cascade.traces.standin.shapes import Shape
from cascade.traces.tree import BLOCK_TOKENS, NO_NODE, PrefixTree

_SYSTEM_BLOCKS = np.unique(np.geomspace(1, 1024, 50).astype(np.int64))  # the lengths that system prompts have
_TOP_PROMPT_BLOCKS = 44
_RANKS = 10**6


def prefix_tree(
    shape: Shape, input_tokens: NDArray[np.int64], is_first: NDArray[np.bool_], rng: np.random.Generator
) -> PrefixTree:
    """A node for each request, under the turn before or under a system prompt. It is not yet compact."""
    blocks = input_tokens // BLOCK_TOKENS
    turns = np.diff(np.flatnonzero(is_first), append=len(blocks))
    system_prompt, system_blocks = _system_prompts(shape, blocks[is_first], turns, rng)

    nodes = len(system_blocks) + np.arange(len(blocks))
    parent = nodes - 1
    parent[is_first] = system_prompt
    depth = np.concatenate([system_blocks, blocks])
    return PrefixTree(
        parent=np.concatenate([np.full(len(system_blocks), NO_NODE), parent]).astype(np.int32),
        blocks=np.concatenate([system_blocks, blocks - depth[parent]]).astype(np.int32),
        leaf=nodes.astype(np.int32),
    )


def _system_prompts(
    shape: Shape, opening_blocks: NDArray[np.int64], turns: NDArray[np.int64], rng: np.random.Generator
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Each conversation's system prompt, and each system prompt's blocks."""
    count = len(opening_blocks)
    wanted = opening_blocks * rng.beta(2 * shape.shared_share, 2 * (1 - shape.shared_share), count)
    blocks = _SYSTEM_BLOCKS[np.searchsorted(_SYSTEM_BLOCKS, np.maximum(wanted, 1), "right") - 1]
    rank = np.minimum(rng.zipf(shape.popularity, count), _RANKS - 1)

    long_enough = rng.permutation(np.flatnonzero(opening_blocks >= _TOP_PROMPT_BLOCKS))
    on_top = long_enough[np.cumsum(turns[long_enough]) <= shape.top_prompt_requests]
    blocks[on_top], rank[on_top] = _TOP_PROMPT_BLOCKS, 0

    prompts, chosen = np.unique(blocks * _RANKS + rank, return_inverse=True)
    return chosen, prompts // _RANKS
