"""Percentiles of many numbers."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def percentiles(values: ArrayLike, ranks: ArrayLike) -> NDArray[np.float64]:
    """Return just what `np.percentile` does. One sort is several times faster than its partitions."""
    ordered = np.sort(values)
    places = (len(ordered) - 1) * (np.asarray(ranks) / 100)
    below = np.floor(places).astype(int)
    low, high, share = ordered[below], ordered[np.minimum(below + 1, len(ordered) - 1)], places - below
    return np.asarray(np.where(share < 0.5, low + (high - low) * share, high - (high - low) * (1 - share)))
