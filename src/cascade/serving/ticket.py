"""What the plug-in keeps about a request, and a heap of those records."""

import heapq
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING

from cascade.policy.tiers import TIER_1

if TYPE_CHECKING:
    from vllm.v1.request import Request


@dataclass(eq=False, slots=True)
class Ticket:
    request: "Request"
    number: int  # in order of arrival, which breaks ties
    class_name: str
    arrival_s: float
    deadline_s: float
    input_tokens: int
    tier: int = TIER_1
    latest_start_s: float = 0.0
    reusable_tokens: int = 0  # cached or already computed, and so left out of the estimate
    preemptions: int = 0
    dispatch_number: int = 0  # the newest resident has the greatest
    # From dispatch until vLLM takes the request:
    hbm_hit_tokens: int = 0
    owed_blocks: int = 0
    # For restores:
    found_tokens: int = 0  # in DRAM and NVMe at the last lookup
    staged_tokens: int = 0  # the end of the prefix that Eq. 7 afforded when its NVMe hop began

    @property
    def generated_tokens(self) -> int:
        tokens: int = self.request.num_output_tokens
        return tokens


class Heap:
    """The least (key, arrival) is on top. Any ticket can be removed in O(log n), amortized."""

    def __init__(self) -> None:
        self._entries: list[tuple[float, int, int]] = []  # some are of removed tickets
        self._tickets: dict[int, Ticket] = {}
        self._serials: dict[Ticket, int] = {}
        self._counter = count()

    def __len__(self) -> int:
        return len(self._tickets)

    def push(self, ticket: Ticket, key: float) -> None:
        serial = self._serials[ticket] = next(self._counter)
        self._tickets[serial] = ticket
        heapq.heappush(self._entries, (key, ticket.number, serial))

    def top(self) -> Ticket | None:
        return self._tickets[self._entries[0][2]] if self._entries else None

    def top_key(self) -> float:
        return self._entries[0][0]

    def discard(self, ticket: Ticket) -> None:
        if ticket not in self._serials:
            return
        del self._tickets[self._serials.pop(ticket)]
        if len(self._entries) > 2 * len(self._tickets):
            self._entries = sorted(entry for entry in self._entries if entry[2] in self._tickets)
        while self._entries and self._entries[0][2] not in self._tickets:
            heapq.heappop(self._entries)
