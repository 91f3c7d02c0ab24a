"""Which instance of one model gets a request. Each router is a cost, and the least one wins.

The simulator compiles these functions, and the endpoint picker calls them. docs/fleets.md credits each rule.
"""

import math
from typing import NamedTuple, Protocol

ROUTERS = (
    *("cache_aware", "prefill_load", "round_robin", "random"),
    *("least_requests", "session", "llm_d", "dynamo", "sglang", "cache_first"),
)
CACHE_AWARE, PREFILL_LOAD, ROUND_ROBIN, RANDOM, LEAST_REQUESTS, SESSION, LLM_D, DYNAMO, SGLANG = range(9)
CACHE_FIRST = 9
# What `policy.route_by_load`, and a policy file's `route`, make of `cache_aware`.
BY_LOAD, OWN = len(ROUTERS), len(ROUTERS) + 1

LLM_D_REFRESH_S = 0.05  # between its readings of a server's metrics
LLM_D_BLOCK_TOKENS, LLM_D_MATCHED_TOKENS = 64, 131_072


class Candidate(Protocol):
    """An instance, as the router sees it for one request."""

    eligible: bool
    key: int  # tells it from the others, and is below 2**32
    requests: int  # sent to it and unfinished
    waiting: int  # vllm:num_requests_waiting
    kv_usage: float  # vllm:kv_cache_usage_perc
    pending_tokens: int  # that its prefills have yet to compute
    active_tokens: int  # in the prompts of its unfinished requests, where a block that they share counts once
    shared_tokens: int  # the start of this prompt that is among those
    # The start of this prompt that is in its HBM, and how far each pool goes on from the tier before.
    hbm_tokens: int
    dram_tokens: int
    nvme_tokens: int
    # Only `by_load` reads these.
    slots: int
    token_budget: int
    capacity_tokens: int
    own_cost: float  # what a policy file's `route` has answered


class Candidates(Protocol):
    def __getitem__(self, index: int, /) -> Candidate: ...
    def __len__(self) -> int: ...


class Query(NamedTuple):
    """A request, as the router sees it."""

    tokens: int  # of its prompt
    session: int  # equal for the turns of one session, and below 2**32
    draw: int  # random, and below 2**32
    first: int  # the candidate that wins a tie, or else the next after it. Callers move it on each time
    # What the chosen instance is for. With separate pools it is one of the two.
    prefills: bool = True
    decodes: bool = True


class Extremes(NamedTuple):
    """Over the eligible candidates."""

    least_waiting: int
    most_waiting: int
    least_requests: int
    most_requests: int
    most_hbm_tokens: int


def pick(router: int, candidates: Candidates, query: Query) -> int:
    """The index of the chosen candidate, or -1 if none is eligible."""
    extremes = _extremes(candidates)
    best, least = -1, (math.inf, 2**32)
    for turn in range(len(candidates)):
        index = (query.first + turn) % len(candidates)
        candidate = candidates[index]
        if candidate.eligible:
            tie = _scramble(query.draw, candidate.key) if router in (RANDOM, LLM_D) else turn
            rank = _cost(router, candidate, query, extremes), tie
            if rank < least:
                best, least = index, rank
    return best


def _cost(router: int, candidate: Candidate, query: Query, extremes: Extremes) -> float:
    if router == CACHE_AWARE:
        return cache_aware(prefill_load(candidate, query), candidate.requests)
    if router == PREFILL_LOAD:
        return prefill_load(candidate, query)
    if router == BY_LOAD:
        return by_load(candidate, query)
    if router == LEAST_REQUESTS:
        return candidate.requests
    if router == SESSION:
        return session(candidate, query)
    if router == LLM_D:
        return llm_d(candidate, query, extremes)
    if router == DYNAMO:
        return dynamo(candidate, query)
    if router == SGLANG:
        return sglang(candidate, query, extremes)
    if router == CACHE_FIRST:
        return cache_first(candidate, query)
    if router == OWN:
        return candidate.own_cost
    return 0.0  # round robin and random are all ties


def prefill_load(candidate: Candidate, query: Query) -> float:
    """The tokens that it would have to prefill, which is all that the Cascade paper's router weighs."""
    return float(candidate.pending_tokens + query.tokens - candidate.hbm_tokens)


def cache_aware(prefill_tokens: float, requests: int) -> float:
    """LMetric's product of the tokens to prefill and the batch size."""
    return prefill_tokens * (requests + 1)


def by_load(candidate: Candidate, query: Query) -> float:
    """Near capacity a request waits for a slot or for HBM, whichever is scarcer, far longer than for compute."""
    tokens = prefill_load(candidate, query)
    hbm_share = candidate.kv_usage + tokens / candidate.capacity_tokens
    load = max((candidate.requests + 1) / candidate.slots, hbm_share)
    return (tokens + candidate.token_budget) * load * load


def session(candidate: Candidate, query: Query) -> float:
    """Rendezvous hashing: a session keeps its instance, and moves only if that one goes."""
    return float(_scramble(query.session, candidate.key))


def llm_d(candidate: Candidate, query: Query, extremes: Extremes) -> float:
    """llm-d's default scorers: the queue, the KV cache's use and the matched prefix, weighted 2, 2 and 3."""
    spread = extremes.most_waiting - extremes.least_waiting
    queue = (extremes.most_waiting - candidate.waiting) / spread if spread else 1.0
    blocks = min(query.tokens, LLM_D_MATCHED_TOKENS) // LLM_D_BLOCK_TOKENS
    matched = min(candidate.hbm_tokens // LLM_D_BLOCK_TOKENS, blocks) / max(blocks, 1)
    return -(2 * queue + 2 * (1 - candidate.kv_usage) + 3 * matched)


def dynamo(candidate: Candidate, query: Query) -> float:
    """Dynamo's KV router: the prefill that hits leave, with less credit for slower tiers, plus the decode load."""
    prefill_tokens = max(prefill_load(candidate, query) - _pooled_tokens(candidate), 0.0)
    decode_tokens = candidate.active_tokens + query.tokens - candidate.shared_tokens
    return query.prefills * prefill_tokens + query.decodes * decode_tokens


def cache_first(candidate: Candidate, query: Query) -> float:
    """Dynamo's terms with other weights. A token that is computed again delays every request, and evicts another."""
    new_tokens = query.tokens - candidate.hbm_tokens - _pooled_tokens(candidate)
    return (
        query.prefills * (candidate.pending_tokens + 10 * new_tokens)
        + query.decodes * 0.3 * candidate.active_tokens
    )


def reads_active_tokens(router: int) -> bool:
    return router in (DYNAMO, CACHE_FIRST)


def _pooled_tokens(candidate: Candidate) -> float:
    return 0.75 * candidate.dram_tokens + 0.25 * candidate.nvme_tokens


def sglang(candidate: Candidate, query: Query, extremes: Extremes) -> float:
    """SGLang's gateway: the longest match, unless that is short or the load is out of balance."""
    least, most = extremes.least_requests, extremes.most_requests
    is_balanced = most - least <= 64 or most <= 1.5 * least
    if is_balanced and extremes.most_hbm_tokens > 0.3 * query.tokens:
        return -candidate.hbm_tokens
    return candidate.requests


def _extremes(candidates: Candidates) -> Extremes:
    least_waiting = least_requests = 2**62
    most_waiting = most_requests = most_hbm_tokens = 0
    for index in range(len(candidates)):
        each = candidates[index]
        if each.eligible:
            least_waiting, most_waiting = min(least_waiting, each.waiting), max(most_waiting, each.waiting)
            least_requests = min(least_requests, each.requests)
            most_requests = max(most_requests, each.requests)
            most_hbm_tokens = max(most_hbm_tokens, each.hbm_tokens)
    return Extremes(least_waiting, most_waiting, least_requests, most_requests, most_hbm_tokens)


def _scramble(a: int, b: int) -> int:
    """A hash of two numbers. No product passes 63 bits, so compiled code gives Python's answer."""
    return _stir(_stir(a) ^ _stir(b ^ 0x5BD1E995))


def _stir(x: int) -> int:
    for _ in range(2):
        x = (x ^ (x >> 16)) * 0x45D9F3B % 2**32
    return x ^ (x >> 16)
