"""Where a user's own rules take the place of the built-in ones."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from cascade.policy.request import Request


class RequestView(NamedTuple):
    """What a user's rule is shown. It is a copy, so a rule can change nothing."""

    arrival_s: float
    deadline_s: float
    latest_start_s: float
    input_tokens: int
    reusable_tokens: int
    tier: int


Rule = Callable[[RequestView, float], float]  # of a request and its remaining budget; it never raises


class OwnRules(NamedTuple):
    """0 stands for a rule that is left out. Compiled code sees the others as addresses."""

    order: Rule | Literal[0] = 0
    demote: Rule | Literal[0] = 0
    restore: Rule | Literal[0] = 0
    victim: Rule | Literal[0] = 0


def ask(rule: Rule, request: Request, budget_s: float) -> float:
    view = RequestView(
        request.arrival_s,
        request.deadline_s,
        request.latest_start_s,
        request.input_tokens,
        request.reusable_tokens,
        request.tier,
    )
    return call(rule, view, budget_s)


def call(rule: Rule, view: RequestView, budget_s: float) -> float:
    """The simulator gives this one a compiled form of its own."""
    return rule(view, budget_s)
