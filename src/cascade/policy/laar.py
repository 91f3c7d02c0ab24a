"""Which endpoint gets an attempt: LAAR, llm-d's two scorers, two stronger baselines, and chance."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

ALPHA = 0.7  # what a token in flight costs, beside one of the request's own
QUEUE_THRESHOLD = 128  # llm-d's default


@dataclass(slots=True)
class Candidate:
    """An endpoint, as one request sees it."""

    success: float  # Q(m, x), above 0
    s_per_token: float  # c(m)
    tokens: float  # T(x)
    tokens_in_flight: float  # R(m): the sum of T over the requests that it has not finished
    requests_in_flight: int
    waiting: int  # vllm:num_requests_waiting
    tries: int  # how often its model has already failed this request
    holds_session: bool  # it served this request's last attempt


def latency_s(candidate: Candidate, alpha: float) -> float:
    """L = c(m) · (T(x) + α · R(m))."""
    return candidate.s_per_token * (candidate.tokens + alpha * candidate.tokens_in_flight)


def cost_s(candidate: Candidate, alpha: float) -> float:
    """L / Q: the expected time to a correct answer, if attempts were independent."""
    return latency_s(candidate, alpha) / candidate.success


def load_aware_score(waiting: int) -> float:
    """llm-d's scorer. It does not see running requests."""
    return 0.5 * (1 - min(waiting, QUEUE_THRESHOLD) / QUEUE_THRESHOLD)


def session_affinity_score(holds_session: bool) -> float:
    """llm-d's scorer."""
    return 1.0 if holds_session else 0.0


# The least rank wins. Its first part is the retry penalty: a tried model follows every untried one.
RANKS: dict[str, Callable[[Candidate, float], tuple[int, float]]] = {
    "laar": lambda candidate, alpha: (candidate.tries, cost_s(candidate, alpha)),
    "load_aware": lambda candidate, _: (0, -load_aware_score(candidate.waiting)),
    "session_affinity": lambda candidate, _: (0, -session_affinity_score(candidate.holds_session)),
    "least_in_flight": lambda candidate, _: (0, candidate.requests_in_flight),
    "fastest_untried": lambda candidate, alpha: (candidate.tries, latency_s(candidate, alpha)),
    "random": lambda _candidate, _: (0, 0),
}


def pick(router: str, candidates: Sequence[Candidate], draw: float, alpha: float = ALPHA) -> int:
    """The index of the best candidate. `draw`, uniform in [0, 1), breaks ties at random as llm-d does."""
    rank = RANKS[router]
    ranks = [rank(candidate, alpha) for candidate in candidates]
    least = min(ranks)
    if ranks.count(least) == 1:
        return ranks.index(least)
    best = [index for index, each in enumerate(ranks) if each == least]
    return best[int(draw * len(best))]
