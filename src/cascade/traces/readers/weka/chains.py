"""Tell apart the agents whose requests a capture lists as one's, by the rules of AIPerf's Weka loader."""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from cascade.traces.readers.weka.ids import Prompts
from cascade.traces.readers.weka.schema import Entry

_ROUNDING_S = 0.999  # Weka has whole seconds, so a request may seem to start this much before a reply ended
_EPSILON_S = 0.01
_MOST_TRIED = 4  # of the chains that match a prompt equally well, the latest


class Chains(NamedTuple):
    """Requests go by their place in the list."""

    members: list[list[int]]  # of each chain, the oldest chain first
    follows: list[int | None]  # by request: the one before it in its chain, or the one that it forks from
    joins: list[tuple[int, int]]  # a request, and the end of another chain that it waits for

    def around(self, place: int) -> tuple[int | None, int | None]:
        """Return the requests before and after this place: the oldest chain's that has both, or else the list's."""
        for chain in self.members:
            if chain[0] < place <= chain[-1]:
                after = bisect_left(chain, place)
                return chain[after - 1], chain[after]
        return place - 1 if place else None, place if place < len(self.follows) else None


def split_chains(requests: list[Entry], numbers: list[int], prompts: Prompts) -> Chains:
    """`requests` are in time order, and `numbers` gives their places in `prompts`."""
    if not requests:
        return Chains([], [], [])
    end_s = np.array([_end_s(request) for request in requests])
    rank = np.array([prompts.rank[number] for number in numbers], np.int64)
    model = np.unique([request.model or "" for request in requests], return_inverse=True)[1]
    chain_of, is_tail = [0] * len(requests), np.ones(len(requests), bool)
    members: list[list[int]] = []
    follows: list[int | None] = []

    def continued(at: int, free_s: float) -> int | None:
        """Return the last request of the chain that this one continues, if it continues any."""
        ids, last = prompts.ids[numbers[at]], prompts.ids[numbers[at - 1]]
        if not (ids and last):  # nothing tells them apart
            return at - 1
        is_free = end_s[at - 1] <= free_s and model[at - 1] == model[at]
        if is_free and prompts.shared_by(numbers[at - 1], numbers[at]) == last:
            return at - 1
        tails = np.flatnonzero(is_tail[:at] & (end_s[:at] <= free_s) & (model[:at] == model[at]))[::-1]
        shared = prompts.shared_with(numbers[at])[rank[tails]]
        if not shared.any():
            return None
        for tail in tails[shared == shared.max()][:_MOST_TRIED].tolist():
            # It extends that prompt, or it is a compaction: no later request goes back to what it drops.
            if prompts.shared_with(numbers[tail])[rank[at:]].max() == shared.max():
                return int(tail)
        return None

    for at, request in enumerate(requests):
        free_s = request.t + (_ROUNDING_S if request.t.is_integer() else _EPSILON_S)
        earlier = continued(at, free_s) if at else None
        if earlier is None:
            chain_of[at] = len(members)
            members.append([])
            ended = np.flatnonzero(end_s[:at] <= free_s)[::-1]
            earlier = int(ended[end_s[ended].argmax()]) if len(ended) else None
        else:
            chain_of[at], is_tail[earlier] = chain_of[earlier], False
        members[chain_of[at]].append(at)
        follows.append(earlier)
    return Chains(members, follows, _joins(members, [request.t for request in requests], end_s.tolist()))


def _joins(members: list[list[int]], start_s: list[float], end_s: list[float]) -> list[tuple[int, int]]:
    """A chain is joined by the oldest one that has a request after its end."""
    joins = []
    lasts = np.maximum.accumulate([chain[-1] for chain in members]).tolist()
    for number, chain in enumerate(members):
        after = bisect_left(start_s, end_s[chain[-1]], lo=chain[-1] + 1)
        if (oldest := bisect_left(lasts, after)) < number:
            joins.append((members[oldest][bisect_left(members[oldest], after)], chain[-1]))
    return joins


def _end_s(request: Entry) -> float:
    return request.t + (request.api_time or 0)
