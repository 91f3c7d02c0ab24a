"""The prefix tree of a trace's prompts."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

BLOCK_TOKENS = 16
NO_NODE = -1


@dataclass(frozen=True)
class PrefixTree:
    """Every prompt's full 16-token blocks, as runs that are split only where prompts diverge or end.

    A prompt is thus a path of whole nodes, whose blocks sum to input_tokens // 16.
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
