"""What tells one policy from another."""

from typing import NamedTuple

from cascade.policy.budget import Estimator
from cascade.policy.own import OwnRules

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
    max_token_budget: int
    tpot_share: float
    gather_share: float
    tier2_headroom: float
    route_by_load: bool
    own: OwnRules


def switches(config: object, own: OwnRules) -> Policy:
    """From a `PolicyConfig`. Compiled code needs each field to have just its declared type."""
    kinds = {name: kind for name, kind in Policy.__annotations__.items() if name not in ("order", "own")}
    values = {name: kind(getattr(config, name)) for name, kind in kinds.items()}
    return Policy(order=ORDERS.index(getattr(config, "order")), own=own, **values)  # noqa: B009


def policy_estimator(fitted: Estimator, guardband: float | None, max_token_budget: int) -> Estimator:
    """The fitted estimator, with the policy's own γ if it has one, and for the largest step that it takes."""
    token_budget = max(fitted.token_budget, max_token_budget)
    return fitted._replace(guardband=float(guardband or fitted.guardband), token_budget=token_budget)
