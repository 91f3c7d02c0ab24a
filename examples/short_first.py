"""Deadline order with a head start for short prefills. Try it: cascade compare policy.path=examples/short_first.py

Leave out any of these rules, and the policy that `policy` names supplies it. docs/own-policy.md has the others.
"""

from cascade.policy.own import RequestView

MARGIN_S = 0.02


def prefill_s(request: RequestView) -> float:
    """The estimate of the compute that remains."""
    return request.deadline_s - request.latest_start_s


def order(request: RequestView) -> float:
    """The least goes first."""
    return request.deadline_s + prefill_s(request)


def demote(request: RequestView, budget_s: float) -> bool:
    """Give up on a request a little before it is certain to be late."""
    return budget_s < MARGIN_S


def restore(request: RequestView, budget_s: float) -> float:
    """The seconds that a restore may take. A late request can wait for one, and so spare the GPU."""
    return 1.0 if request.tier == 2 else budget_s


def victim(request: RequestView, budget_s: float) -> float:
    """The greatest is evicted first: here, the prefill with the least to lose."""
    return -request.reusable_tokens
