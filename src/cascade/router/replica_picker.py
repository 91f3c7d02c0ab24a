"""Choose among a model's replicas, by the routers of policy/routing.py, which the simulator runs too."""

import math
import random
import zlib
from collections import Counter
from dataclasses import dataclass
from http import HTTPStatus

from cascade.policy import routing
from cascade.router.endpoint import Endpoint, Placement
from cascade.router.own_routing import OwnRouting
from cascade.router.picker import Attempt, Picker
from cascade.router.prefixes import block_hashes
from cascade.router.prompt import TOKEN_BYTES
from cascade.router.request import Refusal

READ_PENDING_TOKENS = ("cache_aware", "prefill_load", "dynamo", "cache_first")
_READ_PREFIXES = (*READ_PENDING_TOKENS, "llm_d", "sglang")
DEFAULT_INDEX_TOKENS = 2_000_000  # for a server that does not report its cache's size
_draws = random.Random()  # the module's own generator is left to a policy file


@dataclass(slots=True)
class _Candidate:
    key: int
    requests: int
    waiting: int
    kv_usage: float
    pending_tokens: int
    active_tokens: int
    shared_tokens: int
    hbm_tokens: int
    eligible: bool = True
    own_cost: float = 0.0
    # The picker sees no pools, and runs no router that reads the limits.
    dram_tokens: int = 0
    nvme_tokens: int = 0
    slots: int = 0
    token_budget: int = 0
    capacity_tokens: int = 0


@dataclass
class ReplicaPicker(Picker):
    index_tokens: int | None = None  # for each endpoint; None takes its cache's size
    own: OwnRouting | None = None

    def __post_init__(self) -> None:
        # By model, or one model's requests could skip another's replicas.
        self._turns: Counter[str] = Counter()
        self._numbers = {each: number for number, each in enumerate(self.endpoints)}
        self._rule = routing.OWN if self.own and self.own.routes else routing.ROUTERS.index(self.router)

    @property
    def name(self) -> str:
        return "the policy file's route()" if self._rule == routing.OWN else self.router

    def route(self, attempt: Attempt) -> Placement:
        named = attempt.model if any(attempt.model in each.models for each in self.endpoints) else ""
        replicas = [each for each in self.live(attempt.subset) if not named or named in each.models]
        if not replicas:
            raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, f"no endpoint of {named} is live")

        models = [named or each.models[0] for each in replicas]
        indexed = attempt.prompt.encoded if self.own or self.router in _READ_PREFIXES else b""
        hashes = {model: block_hashes(indexed, model, attempt.cache_salt) for model in set(models)}
        candidates = [_candidate(each, hashes[model]) for each, model in zip(replicas, models, strict=True)]
        query = _query(attempt, first=self._turns[named])
        self._turns[named] += 1
        best = self._pick(attempt, query, replicas, candidates)

        endpoint, model = replicas[best], models[best]
        capacity_tokens = self.index_tokens or endpoint.metrics.cache_tokens or DEFAULT_INDEX_TOKENS
        endpoint.index.add(hashes[model], capacity_tokens)
        active = hashes[model] if routing.reads_active_tokens(self._rule) else ()
        return Placement(endpoint, model, query.tokens, query.tokens - candidates[best].hbm_tokens, active)

    def _pick(
        self, attempt: Attempt, query: routing.Query, replicas: list[Endpoint], candidates: list[_Candidate]
    ) -> int:
        if not self.own:
            return routing.pick(self._rule, candidates, query)
        request = self.own.request_view(attempt, query)
        for endpoint, candidate in zip(replicas, candidates, strict=True):
            candidate.own_cost = self.own.ask("route", request, self._numbers[endpoint], candidate)
        best = routing.pick(self._rule, candidates, query)
        self.own.ask("on_route", request, self._numbers[replicas[best]], candidates[best])
        return best


def _candidate(endpoint: Endpoint, hashes: list[int]) -> _Candidate:
    return _Candidate(
        key=endpoint.key,
        requests=endpoint.requests_in_flight,
        waiting=endpoint.metrics.waiting or 0,
        kv_usage=endpoint.metrics.kv_usage or 0.0,
        pending_tokens=endpoint.pending_tokens,
        active_tokens=endpoint.tokens_in_flight - endpoint.active.repeated_tokens,
        shared_tokens=endpoint.active.matched_tokens(hashes),
        hbm_tokens=endpoint.index.matched_tokens(hashes),
    )


def _query(attempt: Attempt, first: int) -> routing.Query:
    draw = _draws.getrandbits(32)
    session = zlib.crc32(attempt.session_id.encode(errors="surrogatepass")) if attempt.session_id else draw
    return routing.Query(math.ceil(len(attempt.prompt.encoded) / TOKEN_BYTES), session, draw, first)
