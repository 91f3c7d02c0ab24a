"""Sizes a step by the slack that its decodes really have. This is `policy.pace_by_slack`."""

import math
from typing import NamedTuple

from cascade.policy.request import Request
from cascade.policy.step_model import SIZES, Load, attention_pairs, step_s
from cascade.policy.switches import Policy
from cascade.policy.tiers import TIER_1

_STEPS_IN_A_TTFT = 10  # at least, since an arrival waits for the step in flight
_REQUESTS_REMEMBERED = 1000


class Prefills(NamedTuple):
    """The prefill work that a step could take."""

    tokens: int  # of all requests
    first_tokens: int  # of the request that goes first
    prefix_tokens: int  # what that one has cached or computed
    first_is_long: bool


def decode_slack_s(
    policy: Policy, request: Request, first_token_s: float, generated_tokens: int, start_s: float
) -> float:
    """How long a step that starts at `start_s` may take, if the decode is to keep its mean TPOT should it end then.

    It is infinite for a request that was late for its first token, or is too far behind to catch up.
    """
    slack_s = first_token_s + generated_tokens * policy.tpot_share * request.tpot_slo_s - start_s
    has_missed = first_token_s > request.deadline_s or slack_s < request.arrival_s - request.deadline_s
    return math.inf if has_missed else slack_s


def is_long(policy: Policy, request: Request, load: Load, missed_tokens: float, recent_tokens: float) -> bool:
    """Whether pacing would take so much of a prefill's budget that decodes fall behind for it, and catch up later.

    Short replies end before they catch up, so this stops while too many requests miss their TPOT.
    """
    paced_s = request.queued_estimate_s * (1 + _wait_per_s(load, request.tpot_slo_s))
    allowed_s = policy.long_share * (request.deadline_s - request.arrival_s)
    is_affordable = missed_tokens < policy.max_tpot_miss_share * (recent_tokens + 1)
    return is_affordable and request.tier == TIER_1 and paced_s > allowed_s


def misses_only_tpot(request: Request, first_token_s: float, decode_s: float) -> bool:
    """Of a request that has finished."""
    gaps = request.generated_tokens - 1
    return first_token_s <= request.deadline_s and gaps > 0 and decode_s > gaps * request.tpot_slo_s


def remember(recent_tokens: float, tokens: int) -> float:
    """Add a finished request's prompt to a sum over recent requests."""
    return recent_tokens * (1 - 1 / _REQUESTS_REMEMBERED) + tokens


def step_tokens(load: Load, prefills: Prefills, slack_s: float, ttft_slo_s: float, tpot_slo_s: float) -> int:
    """The prefill tokens for the next step: those of the size that gets through the work soonest.

    A large step is often the cheapest for each token. If the decodes have yet to save up for it, the answer is 0.
    """
    tokens, longest_s = prefills.tokens, ttft_slo_s / _STEPS_IN_A_TTFT
    if prefills.first_is_long:
        tokens, longest_s, slack_s = prefills.first_tokens, math.inf, math.inf
    # Slack that has been saved up must be saved again, so no more than one TPOT target of it is free.
    free_s = slack_s if slack_s == math.inf else min(slack_s, tpot_slo_s)
    wait_per_s = _wait_per_s(load, tpot_slo_s)
    best_tokens, best_rate = 0, 0.0
    for size in SIZES:
        chunk = min(min(size, load.most_tokens) - load.decodes, tokens)
        if chunk <= 0:
            continue
        time_s = step_s(load, chunk, attention_pairs(chunk, prefills.prefix_tokens))
        if time_s > longest_s and best_rate:
            break
        # The chunk's attention to itself is left out, since smaller chunks would only pay it later.
        own_s = load.error * load.model.pair_s * attention_pairs(chunk, 0)
        rate = chunk / (time_s - own_s + max(time_s - free_s, 0.0) * wait_per_s)
        if rate > best_rate * (1 - 1e-9):
            best_tokens, best_rate = chunk if time_s <= slack_s else 0, rate
        if chunk == tokens or size >= load.most_tokens:
            break
    return best_tokens


def _wait_per_s(load: Load, tpot_slo_s: float) -> float:
    """How long it takes to save up a second of slack. A step that only decodes saves the rest of the TPOT target."""
    decode_s = step_s(load, 0, 0.0)
    return decode_s / max(tpot_slo_s - decode_s, tpot_slo_s / 20)


def own_step_tokens(answer: float, load: Load) -> int:
    """The prefill tokens that a policy file's step size leaves. An instance with no decodes must get on."""
    return max(int(min(max(answer, 0.0), load.most_tokens)) - load.decodes, int(load.decodes == 0))
