"""What tells one policy from another."""

from typing import NamedTuple

ORDERS = ("arrival", "deadline", "length", "budget")
BY_ARRIVAL, BY_DEADLINE, BY_LENGTH, BY_BUDGET = range(len(ORDERS))


class Policy(NamedTuple):
    """A switch for each mechanism, as conf/policy/base.yaml describes them."""

    order: int
    overtake: bool
    demote_on_arrival: bool
    demote_expired: bool
    promote: bool
    reserved_share: float
    background_restore: bool
    stage_on_arrival: bool
    bound_restore: bool
    tier2_restores: bool
    preempt_by_budget: bool
    spill: bool
