"""How large a step may be, and when prefills wait to share one, by the estimator alone. slack.py observes too."""

import math

from cascade.policy.budget import Estimator
from cascade.policy.switches import Policy


def is_paced(policy: Policy) -> bool:
    return (policy.max_token_budget > 0 and not sizes_by_slack(policy)) or policy.gather_share > 0


def sizes_by_slack(policy: Policy) -> bool:
    return policy.pace_by_slack or policy.own.step_size != 0


def reads_step_times(policy: Policy) -> bool:
    """Whether the host must observe its steps, to correct the step model."""
    return sizes_by_slack(policy) or policy.correct_estimates or policy.keep_s > 0


def step_due_s(
    policy: Policy, tpot_slo_s: float, last_due_s: float, prefilled: bool, decodes: int, now_s: float
) -> float:
    """When this step must end for every decode to keep its mean TPOT.

    Short steps save up slack. A prefill may start a decode, which has saved none.
    """
    if decodes == 0:
        return math.inf
    return (min(last_due_s, now_s) if prefilled else last_due_s) + policy.tpot_share * tpot_slo_s


def step_tokens(estimator: Estimator, least: int, most: int, slack_s: float, context_tokens: int) -> int:
    """The most tokens that the estimator expects to take no longer than `slack_s`."""
    step_s, mixed_s, token_s, _, kv_token_s, _ = estimator.coefficients
    spare_s = slack_s - step_s - mixed_s - kv_token_s * context_tokens
    if spare_s >= most * token_s:
        return most
    return least if spare_s <= least * token_s else int(spare_s / token_s)


def gather_until_s(policy: Policy, ttft_slo_s: float, unfinished_prefills: bool, now_s: float) -> float:
    """After a step with prefills, when the next may run. A step that mixes them in has a fixed cost."""
    return now_s if unfinished_prefills else now_s + policy.gather_share * ttft_slo_s


def gathers(until_s: float, decodes: int, now_s: float) -> bool:
    """With no decode to serve meanwhile, waiting would gain nothing."""
    return decodes > 0 and now_s < until_s
