"""The two queues: who belongs in which, and how they share an instance."""

from cascade.policy.switches import Policy

TIER_1, TIER_2 = 1, 2


def tier_on_arrival(policy: Policy, budget_s: float) -> int:
    return TIER_2 if policy.demote_on_arrival and budget_s <= 0 else TIER_1


def next_tier(policy: Policy, tier: int, budget_s: float) -> int:
    """Demote a request whose budget has run out, and promote one whose budget has come back."""
    if budget_s <= 0:
        return TIER_2 if policy.demote_expired else tier
    return TIER_1 if policy.promote else tier


def reserved(policy: Policy, capacity: int) -> int:
    """Tier 2's share of a step's tokens, or of the slots. Rounded down, so that Tier 1 is never shut out."""
    return int(policy.reserved_share * capacity)


def tier1_may_admit(free_slots: int, owed_slots: int, tier2_waiting: int) -> bool:
    """`owed_slots` is the part of Tier 2's reserve that it does not hold."""
    return free_slots > min(owed_slots, tier2_waiting)


def tier2_may_admit(free_slots: int, owed_slots: int, tier1_waiting: int, tier1_blocked: bool) -> bool:
    """Beyond its reserve, Tier 2 takes only the slots and memory that Tier 1 has no use for."""
    if owed_slots > 0:
        return free_slots > 0
    return free_slots > tier1_waiting and not tier1_blocked
