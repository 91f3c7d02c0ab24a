"""Who is served first, and who is preempted first."""

import math

from cascade.policy.budget import remaining_budget_s
from cascade.policy.own import ask
from cascade.policy.request import Request
from cascade.policy.switches import BY_ARRIVAL, BY_BUDGET, BY_DEADLINE, Policy
from cascade.policy.tiers import TIER_2


def order_key(policy: Policy, request: Request) -> float:
    """Within a tier the least key goes first."""
    if request.generated_tokens:
        return -math.inf
    if request.tier == TIER_2:
        return request.arrival_s
    if policy.own.order:
        return ask(policy.own, policy.own.order, request, 0.0)
    if policy.order == BY_BUDGET:
        # "Now" cancels when remaining budgets are compared, so this key stays valid in a heap.
        return request.latest_start_s
    if policy.order == BY_DEADLINE:
        return request.deadline_s - policy.head_start * request.queued_estimate_s
    return request.arrival_s if policy.order == BY_ARRIVAL else float(request.input_tokens)


def victim_rank(policy: Policy, request: Request, now_s: float) -> tuple[int, float]:
    """The greatest rank is preempted. Among equals it is the newest resident, which is vLLM's rule."""
    if request.generated_tokens:
        return 0, 0.0
    budget_s = remaining_budget_s(request.latest_start_s, now_s)
    if policy.own.victim:
        return request.tier, ask(policy.own, policy.own.victim, request, budget_s)
    return (request.tier, budget_s) if policy.preempt_by_budget else (0, 0.0)
