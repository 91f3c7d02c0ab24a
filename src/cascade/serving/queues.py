"""The two waiting queues, the started prefills, and the budgets that move requests between tiers."""

from itertools import count
from typing import TYPE_CHECKING

from cascade.policy import budget, order, tiers
from cascade.policy.switches import Policy
from cascade.policy.tiers import TIER_1, TIER_2
from cascade.serving.metrics import Metrics
from cascade.serving.settings import Settings
from cascade.serving.ticket import Heap, Ticket

if TYPE_CHECKING:
    from vllm.v1.request import Request


class Queues:
    def __init__(self, settings: Settings, policy: Policy, metrics: Metrics) -> None:
        self.policy = policy
        self.waiting = {TIER_1: Heap(), TIER_2: Heap()}
        self.started: list[Ticket] = []  # dispatched and not yet decoding, oldest first
        self.tier2_residents: set[Ticket] = set()
        # The time and the load at the start of the latest step.
        self.now_s = 0.0
        self.decodes = 0
        self.context_tokens = 0
        self._hopeful: dict[Ticket, None] = {}  # waiting in Tier 2, and promoted if the load falls
        self.estimator = settings.policy_estimator()
        self._metrics = metrics
        self._budgets = {name: metrics.budget.labels(name) for name in settings.classes}
        self._dispatches = count()

    def set_load(self, decodes: list["Request"]) -> None:
        self.decodes = len(decodes)
        self.context_tokens = sum([request.num_computed_tokens for request in decodes])

    def estimate(self, ticket: Ticket, reusable_tokens: int) -> None:
        ticket.reusable_tokens = reusable_tokens
        ticket.latest_start_s = self._latest_start_s(ticket, self.decodes, self.context_tokens)

    def order_key(self, ticket: Ticket) -> float:
        return order.order_key(self.policy, ticket)

    def victim_rank(self, ticket: Ticket) -> tuple[int, float]:
        return order.victim_rank(self.policy, ticket, self.now_s)

    def arrive(self, ticket: Ticket, cached_tokens: int) -> None:
        self.estimate(ticket, cached_tokens)
        budget_s = budget.remaining_budget_s(ticket.latest_start_s, ticket.arrival_s)
        self._budgets[ticket.class_name].observe(budget_s)
        self._set_tier(ticket, tiers.tier_on_arrival(self.policy, ticket))
        self.enqueue(ticket)

    def enqueue(self, ticket: Ticket) -> None:
        self.waiting[ticket.tier].push(ticket, self.order_key(ticket))
        if ticket.tier == TIER_2 and self.policy.promote and not ticket.generated_tokens:
            self._hopeful[ticket] = None

    def dequeue(self, ticket: Ticket) -> None:
        self.waiting[ticket.tier].discard(ticket)
        self._hopeful.pop(ticket, None)

    def start(self, ticket: Ticket) -> None:
        self.dequeue(ticket)
        self.started.append(ticket)
        ticket.dispatch_number = next(self._dispatches)
        if ticket.tier == TIER_2:
            self.tier2_residents.add(ticket)

    def forget(self, ticket: Ticket) -> None:
        """Take it out of wherever it is."""
        self.dequeue(ticket)
        self.tier2_residents.discard(ticket)
        if ticket in self.started:
            self.started.remove(ticket)

    def review_budgets(self) -> None:
        """Before a step, re-estimate the started prefills and the hopeful, and move those that are due."""
        for ticket in self.started:
            self.estimate(ticket, ticket.request.num_computed_tokens or ticket.reusable_tokens)
            self._set_tier(ticket, self._due_tier(ticket))
            if ticket.tier == TIER_2:
                self.tier2_residents.add(ticket)
            else:
                self.tier2_residents.discard(ticket)
        self.demote_expired()
        for ticket in list(self._hopeful):
            # No load gives a smaller estimate than none, so this one need not be looked at again.
            if self._latest_start_s(ticket, 0, 0) <= self.now_s:
                del self._hopeful[ticket]
                continue
            self.estimate(ticket, ticket.reusable_tokens)
            if self._due_tier(ticket) == TIER_1:
                self._move(ticket, TIER_1)

    def demote_expired(self) -> None:
        while (head := self.waiting[TIER_1].top()) and self._due_tier(head) == TIER_2:
            self._move(head, TIER_2)

    def _latest_start_s(self, ticket: Ticket, decodes: int, context_tokens: int) -> float:
        cached_tokens = ticket.reusable_tokens
        new_tokens = ticket.request.num_tokens - cached_tokens
        estimate_s = budget.latency_s(self.estimator, new_tokens, cached_tokens, decodes, context_tokens)
        return budget.latest_start_s(ticket.deadline_s, estimate_s)

    def _due_tier(self, ticket: Ticket) -> int:
        return tiers.next_tier(self.policy, ticket, self.now_s)

    def _move(self, ticket: Ticket, tier: int) -> None:
        self.dequeue(ticket)
        self._set_tier(ticket, tier)
        self.enqueue(ticket)

    def _set_tier(self, ticket: Ticket, tier: int) -> None:
        if tier != ticket.tier:
            moves = self._metrics.demotions if tier == TIER_2 else self._metrics.promotions
            moves.labels(ticket.class_name).inc()
            ticket.tier = tier
