"""Samples whose percentiles are the same for every seed: only their order is random."""

import numpy as np
from numpy.typing import NDArray

from cascade.traces.standin.shapes import Percentiles


def spread(percentiles: Percentiles, count: int) -> NDArray[np.float64]:
    """`count` rising values with these percentiles. Between two of them, the tail is a power law."""
    levels, values = np.array(sorted(percentiles.items())).T
    edge = 0.5 / max(count, 1)

    def log_odds(share: NDArray[np.float64]) -> NDArray[np.float64]:
        share = np.clip(share, edge, 1 - edge)
        return np.log(share / (1 - share))

    shares = (np.arange(count) + 0.5) / count
    return np.exp(np.interp(log_odds(shares), log_odds(levels / 100), np.log(values)))


def ranked(percentiles: Percentiles, keys: NDArray[np.float64]) -> NDArray[np.float64]:
    """Values with these percentiles, the least for the least key, and so on."""
    return spread(percentiles, len(keys))[np.argsort(np.argsort(keys))]


def whole(values: NDArray[np.float64]) -> NDArray[np.int64]:
    return np.round(values).astype(np.int64)
