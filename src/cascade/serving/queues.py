"""The two waiting queues, the started prefills, and the budgets that move requests between tiers."""

from collections import OrderedDict
from itertools import count, islice
from operator import attrgetter
from typing import TYPE_CHECKING

from cascade.policy import budget, order, tiers
from cascade.policy.switches import Policy
from cascade.policy.tiers import TIER_1, TIER_2
from cascade.serving.heap import Heap
from cascade.serving.metrics import Metrics
from cascade.serving.request_state import RequestState
from cascade.serving.settings import PluginSettings

if TYPE_CHECKING:
    from vllm.v1.request import Request

_context_tokens = attrgetter("num_computed_tokens")


class Queues:
    def __init__(self, settings: PluginSettings, policy: Policy, metrics: Metrics) -> None:
        self.policy = policy
        self.metrics = metrics
        self.states: dict[Request, RequestState] = {}  # of every unfinished request
        self.waiting = {TIER_1: Heap(), TIER_2: Heap()}
        self.started: list[RequestState] = []  # dispatched and not yet decoding, oldest first
        self.tier2_residents: set[RequestState] = set()
        self._held: dict[RequestState, None] = {}  # waiting, but in neither queue
        # The time and the load at the start of the latest step.
        self.now_s = 0.0
        self.decodes = 0
        self.context_tokens = 0
        # Those waiting in Tier 2 that a fall in the load could promote, in the order of their next review.
        self._promotable: OrderedDict[RequestState, None] = OrderedDict()
        self.estimator = settings.policy_estimator()
        self._budgets = {name: metrics.budget.labels(name).observe for name in settings.classes}
        self._moves = {
            tier: {name: moves.labels(name).inc for name in settings.classes}
            for tier, moves in ((TIER_1, metrics.promotions), (TIER_2, metrics.demotions))
        }
        self._dispatches = count()

    def set_load(self, decodes: list["Request"]) -> None:
        self.decodes = len(decodes)
        self.context_tokens = sum(map(_context_tokens, decodes))

    def estimate(self, state: RequestState, reusable_tokens: int) -> None:
        """Set its latest start at the present load, given how many of its tokens need no compute."""
        state.reusable_tokens = reusable_tokens
        state.latest_start_s = self._latest_start_s(state, self.decodes, self.context_tokens)

    def order_key(self, state: RequestState) -> float:
        return order.order_key(self.policy, state)

    def victim_rank(self, state: RequestState) -> tuple[int, float]:
        return order.victim_rank(self.policy, state, self.now_s)

    def arrive(self, state: RequestState, cached_tokens: int) -> None:
        """Give a new request its budget and its tier, and queue it."""
        self.estimate(state, cached_tokens)
        budget_s = budget.remaining_budget_s(state.latest_start_s, state.arrival_s)
        self.metrics.later(self._budgets[state.class_name], budget_s)
        self._set_tier(state, tiers.tier_on_arrival(self.policy, state))
        self.enqueue(state)

    def enqueue(self, state: RequestState) -> None:
        self.waiting[state.tier].push(state, self.order_key(state))
        if state.tier == TIER_2 and self.policy.promote and not state.generated_tokens:
            self._promotable[state] = None

    def dequeue(self, state: RequestState) -> None:
        self.waiting[state.tier].discard(state)
        self._promotable.pop(state, None)
        self._held.pop(state, None)

    def hold(self, state: RequestState) -> None:
        """Take a request out of its queue until `release_held`, so that no step has to pass over it."""
        self.dequeue(state)
        self._held[state] = None

    def release_held(self) -> None:
        for state in self._held:
            self.enqueue(state)
        self._held.clear()

    def requeue(self, state: RequestState, cached_tokens: int) -> None:
        """Return a request that was preempted or turned down to its tier's queue, with a new estimate."""
        state.preemptions = max(state.preemptions, state.request.num_preemptions)
        self.forget(state)
        self.estimate(state, cached_tokens)
        self.enqueue(state)

    def start(self, state: RequestState) -> None:
        """Move a waiting request to the started prefills."""
        self.dequeue(state)
        self.started.append(state)
        state.dispatch_number = next(self._dispatches)
        if state.tier == TIER_2:
            self.tier2_residents.add(state)

    def forget(self, state: RequestState) -> None:
        """Take a request out of the queues, the started prefills and Tier 2's residents, wherever it is."""
        self.dequeue(state)
        self.tier2_residents.discard(state)
        if state in self.started:
            self.started.remove(state)

    def review_budgets(self) -> None:
        """Before a step, re-estimate the started prefills and some promotable requests, and update their tiers."""
        for state in self.started:
            self.estimate(state, state.request.num_computed_tokens or state.reusable_tokens)
            self._set_tier(state, self._due_tier(state))
            if state.tier == TIER_2:
                self.tier2_residents.add(state)
            else:
                self.tier2_residents.discard(state)
        self.demote_expired()
        if self._promotable:
            self._review_promotable()

    def demote_expired(self) -> None:
        """Demote from the head of Tier 1, so that no request is dispatched from it with its budget spent."""
        while (head := self.waiting[TIER_1].top()) and self._due_tier(head) == TIER_2:
            self._move(head, TIER_2)

    def _review_promotable(self) -> None:
        """Review up to `max_reviews` from the front of the list. One that stays in Tier 2 goes to the back."""
        for state in list(islice(self._promotable, self.policy.max_reviews)):
            # With no budget even on an idle instance, it can never be promoted.
            if self._latest_start_s(state, 0, 0) <= self.now_s:
                del self._promotable[state]
                continue
            self.estimate(state, state.reusable_tokens)
            if self._due_tier(state) == TIER_1:
                self._move(state, TIER_1)
            else:
                self._promotable.move_to_end(state)

    def _latest_start_s(self, state: RequestState, decodes: int, context_tokens: int) -> float:
        cached_tokens = state.reusable_tokens
        new_tokens = state.request.num_tokens - cached_tokens
        estimate_s = budget.latency_s(self.estimator, new_tokens, cached_tokens, decodes, context_tokens)
        return budget.latest_start_s(state.deadline_s, estimate_s)

    def _due_tier(self, state: RequestState) -> int:
        return tiers.next_tier(self.policy, state, self.now_s)

    def _move(self, state: RequestState, tier: int) -> None:
        self.dequeue(state)
        self._set_tier(state, tier)
        self.enqueue(state)

    def _set_tier(self, state: RequestState, tier: int) -> None:
        if tier != state.tier:
            self.metrics.later(self._moves[tier][state.class_name], 1)
            state.tier = tier
