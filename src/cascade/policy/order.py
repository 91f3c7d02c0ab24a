"""Who is served first, and who is preempted first."""

import math

from cascade.policy.switches import BY_ARRIVAL, BY_DEADLINE, BY_LENGTH, Policy
from cascade.policy.tiers import TIER_2


def order_key(
    policy: Policy,
    tier: int,
    resumed: bool,
    arrival_s: float,
    deadline_s: float,
    input_tokens: int,
    latest_start_s: float,
) -> float:
    """Within a tier the least key goes first. `resumed` marks a decode that was preempted."""
    if resumed:
        return -math.inf
    if tier == TIER_2 or policy.order == BY_ARRIVAL:
        return arrival_s
    if policy.order == BY_DEADLINE:
        return deadline_s
    if policy.order == BY_LENGTH:
        return float(input_tokens)
    # "Now" cancels when remaining budgets are compared, so this key stays valid in a heap.
    return latest_start_s


def victim_rank(policy: Policy, awaits_first_token: bool, tier: int, budget_s: float) -> tuple[int, float]:
    """The greatest rank is preempted. Among equals it is the newest resident, which is vLLM's rule."""
    if policy.preempt_by_budget and awaits_first_token:
        return tier, budget_s
    return 0, 0.0
