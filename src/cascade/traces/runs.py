"""Arrays that hold one session's turns after another's. `is_first` marks where each run starts."""

import numpy as np
from numpy.typing import NDArray


def running_sums(values: NDArray[np.int64], is_first: NDArray[np.bool_]) -> NDArray[np.int64]:
    sums = np.cumsum(values)  # it may wrap around, which leaves differences as they are
    return sums - (sums - values)[is_first].take(np.cumsum(is_first) - 1)


def running_maxima(values: NDArray[np.int64], is_first: NDArray[np.bool_]) -> NDArray[np.int64]:
    if (is_first[1:] | (np.diff(values) >= 0)).all():
        return values
    distinct, rank = np.unique(values, return_inverse=True)
    lift = np.cumsum(is_first) * len(distinct)
    return np.asarray(distinct[np.maximum.accumulate(rank + lift) - lift])
