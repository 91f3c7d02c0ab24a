"""A waiting queue."""

import heapq
from itertools import count
from typing import Generic, Protocol, TypeVar


class _Numbered(Protocol):
    number: int  # in order of arrival


T = TypeVar("T", bound=_Numbered)


class Heap(Generic[T]):
    """Keeps on top the request with the least key, the earliest on a tie. Removing any takes O(log n), amortized."""

    def __init__(self) -> None:
        self._entries: list[tuple[float, int, int]] = []  # some are of removed requests
        self._states: dict[int, T] = {}
        self._serials: dict[T, int] = {}
        self._counter = count()

    def __len__(self) -> int:
        return len(self._states)

    def __contains__(self, state: T) -> bool:
        return state in self._serials

    def push(self, state: T, key: float) -> None:
        serial = self._serials[state] = next(self._counter)
        self._states[serial] = state
        heapq.heappush(self._entries, (key, state.number, serial))

    def top(self) -> T | None:
        return self._states[self._entries[0][2]] if self._entries else None

    def top_key(self) -> float:
        return self._entries[0][0]

    def discard(self, state: T) -> None:
        if state not in self._serials:
            return
        del self._states[self._serials.pop(state)]
        if len(self._entries) > 2 * len(self._states):
            self._entries = sorted(entry for entry in self._entries if entry[2] in self._states)
        while self._entries and self._entries[0][2] not in self._states:
            heapq.heappop(self._entries)
