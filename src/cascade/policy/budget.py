"""The TTFT estimate and the latency budget (Eq. 3 to 5)."""

import math
from typing import NamedTuple

Terms = tuple[float, float, float, float, float, float]


class Estimator(NamedTuple):
    """A linear model of prefill time, with a coefficient for each of `prefill_features`."""

    coefficients: Terms
    token_budget: int
    max_decodes: int  # the maximum load of Eq. 3...
    max_context_tokens: int  # ...and the sum of its decodes' contexts
    guardband: float  # γ


def prefill_features(
    token_budget: int, new_tokens: int, cached_tokens: int, decodes: int, context_tokens: int
) -> Terms:
    chunk_tokens = max(token_budget - decodes, 1)
    steps = float(math.ceil(new_tokens / chunk_tokens))
    return (
        steps,
        steps if decodes else 0.0,  # steps that mix prefill and decode
        new_tokens + steps * decodes,  # batched tokens
        new_tokens * (cached_tokens + new_tokens / 2),  # attention pairs
        steps * context_tokens,  # KV tokens that the decodes read
        1.0 if decodes else 0.0,  # on a busy instance, other prefills share its first and last steps
    )


def predict_prefill_s(
    estimator: Estimator, new_tokens: int, cached_tokens: int, decodes: int, context_tokens: int
) -> float:
    """Compute time from first chunk to first token. The paper's four regimes differ only in these inputs."""
    x = prefill_features(estimator.token_budget, new_tokens, cached_tokens, decodes, context_tokens)
    w = estimator.coefficients
    return w[0] * x[0] + w[1] * x[1] + w[2] * x[2] + w[3] * x[3] + w[4] * x[4] + w[5] * x[5]


def latency_s(
    estimator: Estimator, new_tokens: int, cached_tokens: int, decodes: int, context_tokens: int
) -> float:
    """Eq. 3: the mean of the predictions at the actual and at the maximum load, times γ."""
    actual_s = predict_prefill_s(estimator, new_tokens, cached_tokens, decodes, context_tokens)
    loaded_s = predict_prefill_s(
        estimator, new_tokens, cached_tokens, estimator.max_decodes, estimator.max_context_tokens
    )
    return (actual_s + loaded_s) / 2 * estimator.guardband


def latest_start_s(deadline_s: float, estimate_s: float) -> float:
    """Arrival plus the budget of Eq. 4, given a deadline of arrival plus SLO: when the budget runs out."""
    return deadline_s - estimate_s


def remaining_budget_s(latest_start_s: float, now_s: float) -> float:
    """How much longer the request can wait and still meet its deadline (Eq. 5)."""
    return latest_start_s - now_s
