"""Decides one step's prefill chunks, which vLLM's own scheduler then carries out.

vLLM serves running requests before waiting ones and gives each all that it can take. To share a step in
any other way, the shares must be known before it starts. This follows sim/scheduler.py and sim/admission.py.
"""

from typing import TYPE_CHECKING

from vllm.v1.request import Request, RequestStatus

from cascade.policy import tiers
from cascade.policy.tiers import TIER_1, TIER_2
from cascade.serving.room import Room
from cascade.serving.ticket import Ticket

if TYPE_CHECKING:
    from cascade.serving.scheduler import Scheduler


class StepPlan:
    def __init__(self, scheduler: "Scheduler", decodes: list[Request]) -> None:
        self.chunks: dict[Ticket, int] = {}  # in the order of service
        self.loads: list[Ticket] = []  # whose background restore begins in this step
        self._room = Room(scheduler, decodes, self.chunks)
        self._decodes = decodes
        self._scheduler = scheduler
        self._queues = scheduler.queues
        self._policy = scheduler.queues.policy
        self._tokens = 0
        self._tier1_blocked = False
        self._not_ready: list[Ticket] = []

    def build(self, started_first: bool) -> None:
        self._room.fit_decodes()
        if not self._has_work() or not (token_budget := self._scheduler.pacer.token_budget()):
            return
        tokens = token_budget - len(self._decodes)
        if self._scheduler.num_spec_tokens:
            tokens -= sum(len(request.spec_token_ids) for request in self._decodes)
        if started_first:
            self._continue_started(tokens)
        if self._tier2_has_work():
            self._fill(TIER_1, tokens - tiers.reserved(self._policy, token_budget))
        else:
            self._fill(TIER_1, tokens)
        # Tier 1 may just have demoted some, so ask again.
        if self._tier2_has_work():
            self._fill(TIER_2, tokens)
            self._fill(TIER_1, tokens)
        for ticket in self._not_ready:
            self._queues.enqueue(ticket)

    def _has_work(self) -> bool:
        """False in the many steps of a full server where decodes hold every slot."""
        return bool(self._queues.started) or len(self._decodes) < self._scheduler.max_num_active_reqs

    def _continue_started(self, limit_tokens: int) -> None:
        for ticket in self._queues.started.copy():
            due = self._tokens < limit_tokens and ticket in self._queues.started and self._runnable(ticket)
            if due and not self._add_chunk(ticket, limit_tokens):
                return

    def _fill(self, tier: int, limit_tokens: int) -> None:
        """Serve one tier in its order, until the step holds `limit_tokens` or the tier is stuck."""
        queues, waiting = self._queues, self._queues.waiting[tier]
        overtakes = self._policy.overtake and tier == TIER_1
        blocked = False
        while self._tokens < limit_tokens:
            queues.demote_expired()
            started = self._first_started(tier)
            # A step that preempts admits no one else, or its victim could come straight back.
            head = None if blocked or self._room.preempted else waiting.top()
            if head and (started is None or (overtakes and waiting.top_key() < queues.order_key(started))):
                blocked = not (self._has_slot(tier) and self._dispatch(head, started))
                self._tier1_blocked |= blocked and tier == TIER_1
            elif started is None or not self._add_chunk(started, limit_tokens):
                return

    def _has_slot(self, tier: int) -> bool:
        queues, slots = self._queues, self._scheduler.max_num_active_reqs
        free_slots = slots - queues.decodes - len(queues.started)
        free_slots -= self._scheduler.num_waiting_for_streaming_input
        owed_slots = tiers.slots_owed(self._policy, slots, len(queues.tier2_residents))
        if tier == TIER_1:
            return tiers.tier1_may_admit(free_slots, owed_slots, len(queues.waiting[TIER_2]))
        if tiers.needs_headroom(self._policy, owed_slots) and not tiers.leaves_headroom(
            self._policy, free_slots / slots, self._room.spare_share()
        ):
            return False
        return tiers.tier2_may_admit(free_slots, owed_slots, len(queues.waiting[TIER_1]), self._tier1_blocked)

    def _dispatch(self, ticket: Ticket, overtaken: Ticket | None) -> bool:
        """Start the head of a queue, or pass over it if it is not ready. False if HBM has no room for it."""
        scheduler, request = self._scheduler, ticket.request
        if not scheduler.is_ready(request):
            return self._pass_over(ticket)
        if (hit_tokens := self._room.fit_prompt(ticket)) is None:
            return False
        restored_tokens, in_background = scheduler.restores.match(request, hit_tokens)
        if restored_tokens is None:
            return self._pass_over(ticket)

        self._queues.start(ticket)
        self._queues.estimate(ticket, hit_tokens + restored_tokens)
        if overtaken:
            scheduler.metrics.overtakes.inc()
        if in_background:
            self.loads.append(ticket)
            self._tokens += 1  # vLLM looks at no waiting request once the step is full
        return True

    def _pass_over(self, ticket: Ticket) -> bool:
        self._queues.dequeue(ticket)
        self._not_ready.append(ticket)
        return True

    def _add_chunk(self, ticket: Ticket, limit_tokens: int) -> bool:
        chunk = min(self._tokens_left(ticket), limit_tokens - self._tokens)
        if not self._room.fit_chunk(ticket, chunk):
            return False
        self.chunks[ticket] = self.chunks.get(ticket, 0) + chunk
        self._tokens += chunk
        return True

    def _first_started(self, tier: int) -> Ticket | None:
        runnable = [
            ticket for ticket in self._queues.started if ticket.tier == tier and self._runnable(ticket)
        ]
        if len(runnable) > 1:
            return min(runnable, key=self._queues.order_key)
        return runnable[0] if runnable else None

    def _runnable(self, ticket: Ticket) -> bool:
        loading = ticket.request.status == RequestStatus.WAITING_FOR_REMOTE_KVS or ticket in self.loads
        return not loading and self._tokens_left(ticket) > 0

    def _tokens_left(self, ticket: Ticket) -> int:
        known_tokens: int = ticket.request.num_tokens
        return known_tokens - ticket.reusable_tokens - self.chunks.get(ticket, 0)

    def _tier2_has_work(self) -> bool:
        queues = self._queues
        return bool(queues.waiting[TIER_2]) or any(ticket.tier == TIER_2 for ticket in queues.started)
