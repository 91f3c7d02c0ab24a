"""Decides one step's prefill chunks, which vLLM's own scheduler then carries out.

vLLM serves running requests before waiting ones and gives each all that it can take. To share a step in
any other way, the shares must be known before it starts. The simulator plans its steps alike.
"""

import math

from vllm.v1.request import Request, RequestStatus

from cascade.policy import tiers
from cascade.policy.tiers import TIER_1, TIER_2
from cascade.serving.adapter import VllmAdapter
from cascade.serving.block_plan import BlockPlan
from cascade.serving.loras import Loras
from cascade.serving.queues import Queues
from cascade.serving.request_state import RequestState
from cascade.serving.restores import Restores
from cascade.serving.token_budget import TokenBudget


class StepPlan:
    """The plan of one step.

    The running requests past their prefill are `decodes`, or `finishing` once their last token is in flight.
    It removes those that it preempts.
    """

    def __init__(
        self,
        vllm: VllmAdapter,
        queues: Queues,
        restores: Restores,
        loras: Loras | None,
        decodes: list[Request],
        finishing: list[Request],
    ) -> None:
        self.chunks: dict[RequestState, int] = {}  # in the order of service
        self.loads: list[RequestState] = []  # whose background restore begins in this step
        self._blocks = BlockPlan(vllm, queues, decodes, finishing, self.chunks)
        self._decodes = decodes
        self._finishing = finishing
        self._vllm = vllm
        self._queues = queues
        self._restores = restores
        self._loras = loras
        self._policy = queues.policy
        self._has_file = any(queues.policy.own)
        self._tokens = 0  # planned for prefills so far
        self._decode_tokens = 0
        self._stuck: list[RequestState] = []  # vLLM allows them no further chunk within the present limit
        self._tier1_blocked = False
        self._reviewed_head = queues.waiting[TIER_1].top()
        self._not_ready: list[RequestState] = []

    def build(self, budget: TokenBudget, started_first: bool) -> None:
        """Fill in `chunks` and `loads`. This dispatches waiting requests and preempts residents, so call it once.

        With `started_first`, the started prefills get their tokens before the policy's order applies.
        """
        self._blocks.fit_decodes()
        if not self._has_work() or (budget.is_paced and budget.gathers()):
            return
        if self._has_file:
            self._queues.observed.free_tokens = self._blocks.free_tokens()
            self._queues.reorder()
        self._decode_tokens = self._vllm.chunk_rules.decode_tokens(self._decodes)
        tokens = self._prefill_tokens(budget)
        token_budget = tokens + self._decode_tokens
        if started_first:
            self._continue_started(tokens)
        if self._tier2_has_work():
            self._fill(TIER_1, tokens - tiers.reserved(self._policy, token_budget))
        else:
            self._fill(TIER_1, tokens)
        # Tier 1 may just have demoted some, so ask again.
        if self._tokens < tokens and self._tier2_has_work():
            self._fill(TIER_2, tokens)
            self._fill(TIER_1, tokens)
        for state in self._not_ready:
            self._queues.enqueue(state)

    def _has_work(self) -> bool:
        """Return False if no prefill can run, as in the many steps of a full server where decodes hold every slot."""
        return bool(self._queues.started) or len(self._decodes) + len(self._finishing) < self._vllm.slots

    def _prefill_tokens(self, budget: TokenBudget) -> int:
        if not budget.by_slack:
            return budget.step_tokens() - self._decode_tokens
        has_slot = self._free_slots() > 0
        for tier in (TIER_1, TIER_2):
            started, key = self._first_started(tier)
            head = self._head_to_dispatch(tier, started, key) if has_slot else None
            if first := head or started:
                tokens = budget.tokens_by_slack(first, self._decodes, has_slot)
                return min(tokens, budget.most - self._decode_tokens)
        return 0

    def _continue_started(self, limit_tokens: int) -> None:
        for state in self._queues.started.copy():
            due = self._tokens < limit_tokens and state in self._queues.started and self._runnable(state)
            if due and not self._add_chunk(state, limit_tokens):
                return

    def _fill(self, tier: int, limit_tokens: int) -> None:
        """Serve one tier in its order, until the step holds `limit_tokens` or the tier is stuck."""
        queues, blocked = self._queues, False
        self._stuck.clear()
        while self._tokens < limit_tokens:
            # Unless the head of Tier 1 has changed, or a victim has a new estimate, the switches demote no one.
            changed = self._blocks.preempted or queues.waiting[TIER_1].top() is not self._reviewed_head
            if changed or self._policy.own.demote:
                queues.demote_expired()
                self._reviewed_head = queues.waiting[TIER_1].top()
            started, key = self._first_started(tier)
            # A step that preempts admits no one else, or its victim could come straight back.
            if not (blocked or self._blocks.preempted) and (
                head := self._head_to_dispatch(tier, started, key)
            ):
                blocked = not (self._has_slot(tier) and self._dispatch(head, started))
                self._tier1_blocked |= blocked and tier == TIER_1
            elif started is None or not self._add_chunk(started, limit_tokens):
                return
            elif self.chunks and started not in self.chunks and started.request in self._vllm.withheld:
                # The rest of the step is too small to start one, so others would only take slots.
                blocked = True

    def _head_to_dispatch(self, tier: int, started: RequestState | None, key: float) -> RequestState | None:
        """Return the head of the tier's queue, if it goes ahead of the first started prefill, which has this key."""
        waiting = self._queues.waiting[tier]
        head = waiting.top()
        overtakes = self._policy.overtake and tier == TIER_1
        return head if head and (started is None or (overtakes and waiting.top_key() < key)) else None

    def _free_slots(self) -> int:
        taken = self._queues.decodes + len(self._finishing) + len(self._queues.started)
        return self._vllm.slots - taken - self._vllm.paused_streams()

    def _has_slot(self, tier: int) -> bool:
        queues, slots, free_slots = self._queues, self._vllm.slots, self._free_slots()
        if free_slots <= 0:
            return False
        owed_slots = tiers.slots_owed(self._policy, slots, len(queues.tier2_residents))
        if tier == TIER_1:
            return tiers.tier1_may_admit(free_slots, owed_slots, len(queues.waiting[TIER_2]))
        if (
            tiers.needs_headroom(self._policy, owed_slots)
            and not queues.kept
            and not tiers.leaves_headroom(self._policy, free_slots / slots, self._blocks.spare_share())
        ):
            return False
        return tiers.tier2_may_admit(free_slots, owed_slots, len(queues.waiting[TIER_1]), self._tier1_blocked)

    def _dispatch(self, state: RequestState, overtaken: RequestState | None) -> bool:
        """Start the head of a queue, or pass over it if it is not ready. Return False if it does not fit in HBM."""
        request = state.request
        if not self._vllm.is_ready(request):
            return self._pass_over(state)
        if self._loras and not self._loras.allows(state):
            self._queues.hold(state)
            return True
        if (hit_tokens := self._blocks.fit_prompt(state)) is None:
            return False
        restored_tokens, in_background = self._restores.match(request, hit_tokens)
        if restored_tokens is None:
            return self._pass_over(state)

        self._blocks.pin_hit(state)
        self._queues.start(state, hit_tokens + restored_tokens)
        if self._loras:
            self._loras.add(state)
        if overtaken:
            self._queues.metrics.overtakes.inc()
        if in_background:
            self.loads.append(state)
            self._tokens += 1  # vLLM looks at no waiting request once the step is full
        return True

    def _pass_over(self, state: RequestState) -> bool:
        self._queues.dequeue(state)
        self._not_ready.append(state)
        return True

    def _add_chunk(self, state: RequestState, limit_tokens: int) -> bool:
        """Give a started prefill all the tokens that it can take. Return False if they do not fit in HBM."""
        rules, request, start = self._vllm.chunk_rules, state.request, state.reusable_tokens
        planned = self.chunks.get(state, 0)
        taken = self._tokens + (0 if planned else rules.extra_tokens(request, start))
        tokens = rules.longest(request, start, planned + limit_tokens - taken) - planned
        if tokens <= 0 and not self.chunks:
            # An image or a Mamba block may never fit the policy's limit. Only the server's binds the first chunk.
            tokens = rules.shortest(request, start, self._vllm.max_step_tokens - self._decode_tokens - taken)
        if tokens <= 0:
            self._stuck.append(state)
            return True
        if not self._blocks.fit_chunk(state, tokens):
            return False
        self.chunks[state] = planned + tokens
        self._tokens = taken + tokens
        return True

    def _first_started(self, tier: int) -> tuple[RequestState | None, float]:
        """Return the tier's runnable prefill of least key, and that key."""
        first, least_key = None, math.inf
        for state in self._queues.started:
            if state.tier == tier and self._runnable(state):
                key = self._queues.order_key(state)
                if first is None or key < least_key:
                    first, least_key = state, key
        return first, least_key

    def _runnable(self, state: RequestState) -> bool:
        loading = state.request.status == RequestStatus.WAITING_FOR_REMOTE_KVS or state in self.loads
        left_tokens: int = state.request.num_tokens - state.reusable_tokens - self.chunks.get(state, 0)
        return left_tokens > 0 and not loading and state not in self._stuck

    def _tier2_has_work(self) -> bool:
        queues = self._queues
        return bool(queues.waiting[TIER_2]) or not queues.tier2_residents.isdisjoint(queues.started)
