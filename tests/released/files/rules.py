"""A user's policy file with all four rules, as the release documented them."""

import math

from cascade.policy.own import RequestView


def order(request: RequestView) -> float:
    return request.arrival_s + (request.deadline_s - request.latest_start_s)


def demote(request: RequestView, budget_s: float) -> bool:
    return budget_s < 0.2


def restore(request: RequestView, budget_s: float) -> float:
    return math.inf if request.tier == 2 else budget_s / 2


def victim(request: RequestView, budget_s: float) -> float:
    return request.input_tokens - request.reusable_tokens
