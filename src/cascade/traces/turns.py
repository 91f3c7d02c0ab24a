"""Which replies a request follows."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Turns(NamedTuple):
    """Each `request` follows the reply to `earlier`, a lower row of its session, after `think_s`.

    A sub-agent's first request follows the turn that spawned it. A turn that joins sub-agents is listed once for
    the turn before it, and once for the last request of each.
    """

    request: NDArray[np.int64]
    earlier: NDArray[np.int64]
    think_s: NDArray[np.float64]  # NaN where only the two requests' times are known

    def among(self, requests: NDArray[np.int64], count: int) -> "Turns":
        """Those between these of a trace's `count` rows, numbered by their place among them."""
        place = np.full(count, -1)
        place[requests] = np.arange(len(requests))
        request, earlier = place[self.request], place[self.earlier]
        kept = (request >= 0) & (earlier >= 0)
        return Turns(request[kept], earlier[kept], self.think_s[kept])


def consecutive_turns(session: NDArray[np.int64]) -> Turns:
    """Each request follows the one before it in its session."""
    rows = np.argsort(session, kind="stable")
    follows = np.diff(session[rows]) == 0
    return Turns(rows[1:][follows], rows[:-1][follows], np.full(follows.sum(), np.nan))


def turn_numbers(session: NDArray[np.int64]) -> NDArray[np.int64]:
    """Each request's place in its session, from 0. Sessions are numbered from 0 too."""
    sizes, numbers = np.bincount(session), np.empty(len(session), np.int64)
    numbers[np.argsort(session, kind="stable")] = np.arange(len(session)) - np.repeat(
        sizes.cumsum() - sizes, sizes
    )
    return numbers
