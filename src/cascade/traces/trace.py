"""The one form that every trace takes."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cascade.traces.tree import PrefixTree


@dataclass(frozen=True)
class Trace:
    """Requests in arrival order. Each array has an entry a request."""

    name: str
    arrival_s: NDArray[np.float64]
    input_tokens: NDArray[np.int64]
    output_tokens: NDArray[np.int64]
    class_id: NDArray[np.int32]  # an index into `classes`
    conversation: NDArray[np.int64]  # equal for the turns of one conversation
    tree: PrefixTree
    classes: tuple[str, ...]
    synthetic: bool  # whether any request comes from the stand-in
    checksums: dict[str, str]  # SHA-256 by file name, of the files that were read
    notes: tuple[str, ...] = ()  # what was inferred or skipped in reading, to show to the user

    def __len__(self) -> int:
        return len(self.arrival_s)
