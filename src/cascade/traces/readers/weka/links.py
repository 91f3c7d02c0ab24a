"""When each request of a session was sent, and which replies it follows."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from cascade.traces.readers.weka.chains import split_chains
from cascade.traces.readers.weka.ids import Prompts
from cascade.traces.readers.weka.schema import Entry, walk

_EPSILON_S = 0.01


class Markers(NamedTuple):
    """What the times of sub-agents mean. A corpus has one meaning, which its files do not state."""

    are_origins: bool  # a sub-agent's times count from its own start, and not from the session's
    are_ends: bool  # a marker's `t` is when the sub-agent ended, and not when it started

    def start_s(self, marker: Entry) -> float:
        return marker.t - self.are_ends * (marker.duration_ms or 0) / 1000


def find_markers(sessions: list[list[Entry]]) -> Markers:
    """Times are relative if any precedes its marker. Markers are ends if only that puts the turns in order."""
    markers = [entry for entries in sessions for entry in walk(entries) if entry.requests]
    are_origins = any(
        inner.t < marker.t - _EPSILON_S for marker in markers for inner in marker.requests or ()
    )
    late_as_starts = early_as_ends = 0
    for entries in sessions if are_origins else ():
        for before, marker, after in _between_turns(entries):
            late_as_starts += marker.t + max(inner.t for inner in marker.requests or ()) > after.t
            early_as_ends += Markers(True, True).start_s(marker) < before.t or not marker.duration_ms
    return Markers(are_origins, late_as_starts > early_as_ends)


def _between_turns(entries: list[Entry]) -> Iterator[tuple[Entry, Entry, Entry]]:
    turns = [at for at, entry in enumerate(entries) if not entry.is_marker]
    for before, after in pairwise(turns):
        awaited = (
            marker for marker in entries[before + 1 : after] if marker.requests and _is_awaited(marker)
        )
        yield from ((entries[before], marker, entries[after]) for marker in awaited)


def _is_awaited(marker: Entry) -> bool:
    return marker.status != "async_launched"


class Links:
    """One session's requests, numbered as `walk` meets them. Each follows only lower numbers."""

    def __init__(
        self, entries: list[Entry], prompts: Prompts, markers: Markers, counts: Counter[str]
    ) -> None:
        """Add to `counts` what the notes report."""
        self.requests = [entry for entry in walk(entries) if not entry.is_marker]
        self.time_s = [0.0] * len(self.requests)
        self.links: list[tuple[int, int, float]] = []  # a request, one that it follows, and the think time
        self._prompts, self._markers, self._counts = prompts, markers, counts
        self._add_agent(entries, number=0, origin_s=0.0, parent=None)
        # A turn may fork from a chain and join it too. The first link, which has the think time, stays.
        self.links = sorted({link[:2]: link for link in reversed(self.links)}.values())
        for request, earlier, _ in self.links:
            if self.time_s[request] < self.time_s[earlier]:
                self.time_s[request] = self.time_s[earlier]
                counts["early"] += 1

    def _add_agent(self, entries: list[Entry], number: int, origin_s: float, parent: int | None) -> list[int]:
        """Link an agent's requests, from this `number` on, and the first to `parent`. Returns its chains' ends."""
        own: list[Entry] = []
        numbers, markers = [], []
        for entry in entries:
            if entry.is_marker:
                markers.append((entry, len(own), number))
                number += sum(not inner.is_marker for inner in walk(entry.requests or []))
            else:
                own.append(entry)
                numbers.append(number)
                self.time_s[number] = origin_s + entry.t
                number += 1
        chains = split_chains(own, numbers, self._prompts)
        self._counts["chains"] += max(len(chains.members) - 1, 0)
        for at, earlier in enumerate(chains.follows):
            if earlier is None:
                self._follow(numbers[at], parent)
            else:  # a recorded think time counts from the request listed before
                self._follow(numbers[at], numbers[earlier], own[at].think_time if earlier == at - 1 else None)
        self.links += [(numbers[at], numbers[last], 0.0) for at, last in chains.joins]

        ends = [numbers[chain[-1]] for chain in chains.members]
        for marker, place, first in markers:
            before, after = chains.around(place)
            self._counts["subagents"] += 1
            spawner = parent if before is None else numbers[before]
            self._counts["orphans"] += spawner is None
            start_s = origin_s + self._markers.start_s(marker) if self._markers.are_origins else 0.0
            lasts = self._add_agent(marker.requests or [], first, start_s, spawner)
            if _is_awaited(marker) and after is not None:
                self.links += [(numbers[after], last, 0.0) for last in lasts]
            elif not own:
                ends += lasts
        return ends

    def _follow(self, request: int, earlier: int | None, think_s: float | None = None) -> None:
        if earlier is None:
            return
        if think_s is None:
            api_s = self.requests[earlier].api_time
            self._counts["untimed"] += api_s is None
            think_s = max(self.time_s[request] - self.time_s[earlier] - (api_s or 0), 0)
        self.links.append((request, earlier, think_s))
