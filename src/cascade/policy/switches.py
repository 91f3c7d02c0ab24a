"""What tells one policy from another."""

from typing import get_args

from cascade.config.schema import Order, PolicyConfig, Switches
from cascade.policy.budget import Estimator
from cascade.policy.own import OwnRules
from cascade.policy.routing import BY_LOAD, CACHE_AWARE, CACHE_FIRST, OWN, ROUTERS

ORDERS: tuple[Order, ...] = get_args(Order)
BY_ARRIVAL, BY_DEADLINE, BY_LENGTH, BY_BUDGET = range(len(ORDERS))


class Policy(Switches, frozen=True, kw_only=True):
    """What the rules read of a `PolicyConfig`. It holds no text, so that compiled code can read it too."""

    order: int  # an index into ORDERS
    own: OwnRules


def switches(config: PolicyConfig, own: OwnRules) -> Policy:
    values = {name: getattr(config, name) for name in Switches.__struct_fields__}
    return Policy(order=ORDERS.index(config.order), own=own, **values)


def policy_estimator(fitted: Estimator, guardband: float | None, max_token_budget: int) -> Estimator:
    """The fitted estimator, with the policy's own γ if it has one, and for the largest step that it takes."""
    token_budget = max(fitted.token_budget, max_token_budget)
    return fitted._replace(guardband=float(guardband or fitted.guardband), token_budget=token_budget)


def router_of(name: str, policy: Switches, *, has_own_route: bool) -> int:
    """A policy's own way of routing replaces only the default router."""
    if name != ROUTERS[CACHE_AWARE]:
        return ROUTERS.index(name)
    if has_own_route:
        return OWN
    return BY_LOAD if policy.route_by_load else CACHE_FIRST if policy.route_cache_first else CACHE_AWARE
