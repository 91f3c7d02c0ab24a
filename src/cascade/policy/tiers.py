"""The two queues: who belongs in which, and how they share an instance."""

from cascade.policy.budget import remaining_budget_s
from cascade.policy.own import ask
from cascade.policy.request import Request
from cascade.policy.switches import Policy

TIER_1, TIER_2 = 1, 2


def tier_on_arrival(policy: Policy, request: Request) -> int:
    budget_s = remaining_budget_s(request.latest_start_s, request.arrival_s)
    return TIER_2 if _demotes(policy, policy.demote_on_arrival, request, budget_s) else TIER_1


def admits(policy: Policy, request: Request) -> bool:
    """Only a policy file can refuse a request."""
    if not policy.own.admit:
        return True
    budget_s = remaining_budget_s(request.latest_start_s, request.arrival_s)
    return ask(policy.own, policy.own.admit, request, budget_s) != 0


def next_tier(policy: Policy, request: Request, now_s: float) -> int:
    """Demote a request whose budget has run out, and promote one whose budget has come back."""
    if request.generated_tokens:
        return request.tier
    budget_s = remaining_budget_s(request.latest_start_s, now_s)
    if request.tier == TIER_2 and not (policy.promote and budget_s > 0):
        return TIER_2
    return TIER_2 if _demotes(policy, policy.demote_expired, request, budget_s) else TIER_1


def _demotes(policy: Policy, switched_on: bool, request: Request, budget_s: float) -> bool:
    if policy.own.demote:
        return ask(policy.own, policy.own.demote, request, budget_s) != 0
    return switched_on and budget_s <= 0


def reserved(policy: Policy, capacity: int) -> int:
    """Tier 2's share of a step's tokens, or of the slots. Rounded down, so that Tier 1 is never shut out."""
    return int(policy.reserved_share * capacity)


def slots_owed(policy: Policy, slots: int, tier2_running: int) -> int:
    """The part of Tier 2's reserve that it does not hold."""
    return max(reserved(policy, slots) - tier2_running, 0)


def tier1_may_admit(free_slots: int, owed_slots: int, tier2_waiting: int) -> bool:
    return free_slots > min(owed_slots, tier2_waiting)


def tier2_may_admit(free_slots: int, owed_slots: int, tier1_waiting: int, tier1_blocked: bool) -> bool:
    """Beyond its reserve, Tier 2 takes only the slots and memory that Tier 1 has no use for."""
    if owed_slots > 0:
        return free_slots > 0
    return free_slots > tier1_waiting and not tier1_blocked


def needs_headroom(policy: Policy, owed_slots: int) -> bool:
    """Beyond its reserve, Tier 2 also keeps off what the next arrivals in Tier 1 will need."""
    return policy.tier2_headroom > 0 and owed_slots == 0


def leaves_headroom(policy: Policy, free_slot_share: float, spare_hbm_share: float) -> bool:
    return min(free_slot_share, spare_hbm_share) >= policy.tier2_headroom
