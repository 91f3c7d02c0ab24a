"""Token ids for a trace's prompts, which share exactly the blocks that the trace says they share."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from cascade.traces.trace import Trace
from cascade.traces.tree import BLOCK_TOKENS

# Ordinary tokens in every common vocabulary: the special ones come first or last.
TOKEN_IDS = (1_000, 30_000)


def prompts(trace: Trace, seed: int) -> Iterator[list[int]]:
    """Yield the prompts in order, one at a time, since those of a whole trace would not fit in memory."""
    starts, nodes = trace.tree.paths()

    def tokens(owner: int, count: int) -> NDArray[np.int64]:
        return np.random.default_rng((seed, owner)).integers(*TOKEN_IDS, count)

    for request, length in enumerate(trace.input_tokens):
        path = nodes[starts[request] : starts[request + 1]]
        shared = [tokens(node, trace.tree.blocks[node] * BLOCK_TOKENS) for node in path]
        tail = tokens(len(trace.tree.blocks) + request, length % BLOCK_TOKENS)
        yield np.concatenate([*shared, tail]).tolist()
