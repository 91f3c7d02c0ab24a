"""The two waiting queues, the started prefills, and the budgets that move requests between tiers."""

import math
from collections import OrderedDict
from itertools import count, islice
from operator import attrgetter
from typing import TYPE_CHECKING

from cascade.policy import budget, keep, order, own, step_model, tiers
from cascade.policy.step_model import Load
from cascade.policy.switches import Policy
from cascade.policy.tiers import TIER_1, TIER_2
from cascade.serving.heap import Heap
from cascade.serving.kept import Kept
from cascade.serving.metrics import Metrics
from cascade.serving.observed import Observed
from cascade.serving.request_state import RequestState
from cascade.serving.settings import PluginSettings

if TYPE_CHECKING:
    from vllm.v1.request import Request

    from cascade.serving.adapter import VllmAdapter

_context_tokens = attrgetter("num_computed_tokens")


class Queues:
    def __init__(
        self, settings: PluginSettings, policy: Policy, vllm: "VllmAdapter", metrics: Metrics
    ) -> None:
        self.policy = policy
        self.metrics = metrics
        self.observed = Observed(settings, vllm.max_step_tokens)
        self.kept = Kept(vllm)
        self._vllm = vllm
        self.states: dict[Request, RequestState] = {}  # of every unfinished request
        self.waiting = {TIER_1: Heap[RequestState](), TIER_2: Heap[RequestState]()}
        self.waiting_tokens = 0  # that those would have to compute
        self.started: list[RequestState] = []  # dispatched and not yet decoding, oldest first
        self.residents: set[RequestState] = set()  # dispatched, and not yet preempted or known to have ended
        self.tier2_residents: set[RequestState] = set()
        self._held: dict[RequestState, None] = {}  # waiting, but in neither queue
        self._tenant_queues: dict[str, Heap[RequestState]] = {}  # those in Tier 1 that have yet to start
        # Those whose keys change as they wait, in the order in which they will be asked again.
        self._reordered: OrderedDict[RequestState, None] = OrderedDict()
        # The time of the latest step or arrival, and the load at the start of the latest step.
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

    def load(self) -> Load:
        return self.observed.load(self.decodes, self.context_tokens)

    def estimate(self, state: RequestState, reusable_tokens: int) -> None:
        """Set its latest start at the present load, given how many of its tokens need no compute."""
        state.reusable_tokens = reusable_tokens
        state.latest_start_s = self._latest_start_s(state, self.decodes, self.context_tokens)

    def order_key(self, state: RequestState) -> float:
        return order.order_key(self.policy, state)

    def victim_rank(self, state: RequestState) -> tuple[int, float]:
        return order.victim_rank(self.policy, state, self.now_s)

    def arrive(self, state: RequestState, cached_tokens: int) -> None:
        """Give a new request its budget and its tier, and queue it, unless the policy refuses it."""
        self.now_s = max(self.now_s, state.arrival_s)
        self.estimate(state, cached_tokens)
        rules = self.policy.own
        # A request from a prefiller was admitted there.
        if rules.admit and not (
            self._vllm.is_prefilled_elsewhere(state.request) or tiers.admits(self.policy, state)
        ):
            self.metrics.refusals.labels(state.class_name).inc()
            self._vllm.refuse(state.request, "The server's scheduling policy did not admit this request")
            return
        state.admitted = True
        own.tell(rules, rules.on_arrival, state)
        if rules.keep:
            self.offer_to_keep(state)
        budget_s = budget.remaining_budget_s(state.latest_start_s, state.arrival_s)
        self.metrics.later(self._budgets[state.class_name], budget_s)
        self._set_tier(state, tiers.tier_on_arrival(self.policy, state))
        self.enqueue(state)

    def offer_to_keep(self, state: RequestState) -> None:
        """Ask the policy about a request that has just arrived or finished."""
        if (keep_s := keep.keep_s(self.policy, state, self.load())) > 0:
            self.kept.keep(state, self.now_s + keep_s)

    def enqueue(self, state: RequestState, tokens_in_flight: int = 0) -> None:
        state.queued_estimate_s = state.deadline_s - state.latest_start_s
        state.queued_tokens = state.left_tokens + tokens_in_flight
        self.waiting_tokens += state.queued_tokens
        if self.policy.tenant_queues and state.tier == TIER_1 and not state.started:
            queue = self._tenant_queues.setdefault(state.tenant, Heap())
            queue.push(state, 0.0)
            if queue.top() is not state:
                self.waiting[TIER_1].push(state, math.inf)
                return
        self._compete(state)
        if state.tier == TIER_2 and self.policy.promote and not state.generated_tokens:
            self._promotable[state] = None

    def dequeue(self, state: RequestState) -> None:
        if state not in self.waiting[state.tier]:
            self._held.pop(state, None)
            return
        self.waiting_tokens -= state.queued_tokens
        self.waiting[state.tier].discard(state)
        self._reordered.pop(state, None)
        self._promotable.pop(state, None)
        if queue := self._tenant_queues.get(state.tenant):
            was_first = queue.top() is state
            queue.discard(state)
            if not (first := queue.top()):
                del self._tenant_queues[state.tenant]
            elif was_first:
                self._ask_again(first)

    def reorder(self) -> None:
        """Where keys change as requests wait, ask for some of them again, in turn."""
        if self._reordered:
            for state in list(islice(self._reordered, self.policy.max_reviews)):
                self._ask_again(state)

    def hold(self, state: RequestState) -> None:
        """Take a request out of its queue until `release_held`, so that no step has to pass over it."""
        self.dequeue(state)
        self._held[state] = None

    def release_held(self) -> None:
        for state in self._held:
            self.enqueue(state)
        self._held.clear()

    def requeue(self, state: RequestState, cached_tokens: int, tokens_in_flight: int = 0) -> None:
        """Return a request that was preempted or turned down to its tier's queue, with a new estimate."""
        state.preemptions = max(state.preemptions, state.request.num_preemptions)
        state.requeues += 1
        self.forget(state)
        self.residents.discard(state)
        self.estimate(state, cached_tokens)
        self.enqueue(state, tokens_in_flight)

    def start(self, state: RequestState, reusable_tokens: int) -> None:
        """Move a waiting request to the started prefills."""
        self.dequeue(state)
        self.started.append(state)
        self.residents.add(state)
        self.kept.dispatch(state)
        state.started = True
        state.dispatch_number = next(self._dispatches)
        if state.tier == TIER_2:
            self.tier2_residents.add(state)
        self.estimate(state, reusable_tokens)
        if self.policy.own.on_start:
            own.tell(self.policy.own, self.policy.own.on_start, state)
            self.reorder()

    def forget(self, state: RequestState) -> None:
        """Take a request out of the queues, the started prefills and Tier 2's residents, wherever it is."""
        self.dequeue(state)
        self.kept.release(state)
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
        if self.policy.correct_estimates:
            estimate_s = step_model.prefill_s(
                self.observed.load(decodes, context_tokens), new_tokens, cached_tokens
            )
        else:
            estimate_s = budget.latency_s(self.estimator, new_tokens, cached_tokens, decodes, context_tokens)
        return budget.latest_start_s(state.deadline_s, estimate_s)

    def _compete(self, state: RequestState) -> None:
        self.waiting[state.tier].push(state, self.order_key(state))
        if self.policy.own.keys_change and state.tier == TIER_1 and not state.generated_tokens:
            self._reordered[state] = None

    def _ask_again(self, state: RequestState) -> None:
        self.waiting[state.tier].discard(state)
        self._reordered.pop(state, None)
        self._compete(state)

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
