"""Clients that retry, a router, and a simulated instance a model. Each answer is the one that was measured."""

import heapq
import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from operator import attrgetter
from typing import NamedTuple

import pandas as pd

from analysis.studies.laar import joint
from analysis.studies.laar.attempts import Attempt
from analysis.studies.laar.fleet import Fleet
from analysis.studies.laar.instance import Instance
from cascade.config.schema import PolicyConfig
from cascade.policy import laar
from profiling.accuracy.lookups import Query


class Rules(NamedTuple):
    router: str
    policy: PolicyConfig  # of every instance
    max_attempts: int
    alpha: float
    seed: int
    slo_s: float = math.inf  # on TTCA


@dataclass
class _Request:
    query: Query
    tokens: int  # T(x)
    successes: list[float]  # Q(m, x)
    tried: list[int] = field(default_factory=list)  # the last is in flight
    first_sent_s: float = math.nan
    sent_s: float = math.nan


def replay(fleet: Fleet, rules: Rules, queries: Sequence[Query], arrivals_s: Sequence[float]) -> pd.DataFrame:
    """The log of attempts. The first queries come at these times, and each further one when another ends."""
    return _Replay(fleet, rules, queries).run(arrivals_s)


class _Replay:
    def __init__(self, fleet: Fleet, rules: Rules, queries: Sequence[Query]) -> None:
        self.fleet, self.rules = fleet, rules
        expect = cache(fleet.expect)
        self.requests = [_Request(query, *expect(query)) for query in queries]
        self.outcomes = [[model.measurement.outcomes[query] for query in queries] for model in fleet.models]
        self.instances = [
            Instance(
                model.config.changed({"policy": rules.policy}), model.system, outcomes, rules.max_attempts
            )
            for model, outcomes in zip(fleet.models, self.outcomes, strict=True)
        ]
        self.requests_in_flight = [0] * len(fleet.models)
        self.tokens_in_flight = [0] * len(fleet.models)
        self.ties = random.Random(rules.seed)
        self.log: list[Attempt] = []

    def run(self, arrivals_s: Sequence[float]) -> pd.DataFrame:
        # When a client next acts: it has a new request, or the answer to its last attempt.
        events = sorted(zip(arrivals_s, range(len(self.requests)), strict=False))
        unsent = iter(range(len(events), len(self.requests)))
        while (instance := min(self.instances, key=attrgetter("wake_s"))).wake_s < math.inf or events:
            now_s = instance.wake_s
            if not events or now_s < events[0][0]:
                for r in instance.step():
                    overhead_s = self.fleet.models[self.requests[r].tried[-1]].system.request_overhead_s
                    heapq.heappush(events, (now_s + overhead_s, r))
                continue
            now_s, r = heapq.heappop(events)
            if not self.requests[r].tried or self._needs_retry(r, now_s):
                self._send(r, now_s)
            elif (following := next(unsent, None)) is not None:
                self._send(following, now_s)
        return pd.DataFrame(self.log)

    def _send(self, r: int, now_s: float) -> None:
        request, m = self.requests[r], self._route(r)
        if not request.tried:
            request.first_sent_s = now_s
        request.sent_s = now_s
        # Cascade's deadline is for the first token, so the decode's time is set aside.
        since_s = request.first_sent_s if self.rules.router == joint.JOINT else now_s
        deadline_s = since_s + self.rules.slo_s - self.fleet.models[m].decode_s
        self.instances[m].submit(r, len(request.tried), now_s, deadline_s)
        request.tried.append(m)
        self.requests_in_flight[m] += 1
        self.tokens_in_flight[m] += request.tokens

    def _needs_retry(self, r: int, now_s: float) -> bool:
        """Take in an answer."""
        request = self.requests[r]
        m, attempt = request.tried[-1], len(request.tried)
        self.requests_in_flight[m] -= 1
        self.tokens_in_flight[m] -= request.tokens
        correct = self.outcomes[m][r].correct
        self.log.append(Attempt(r, attempt, self.fleet.models[m].name, now_s - request.sent_s, correct))
        return not correct and attempt < self.rules.max_attempts

    def _route(self, r: int) -> int:
        request, models = self.requests[r], self.fleet.models
        candidates = [
            laar.Candidate(
                success=request.successes[m],
                s_per_token=self.fleet.fitted.models[model.name].s_per_token,
                tokens=request.tokens,
                tokens_in_flight=self.tokens_in_flight[m],
                requests_in_flight=self.requests_in_flight[m],
                waiting=self.instances[m].waiting(),
                tries=request.tried.count(m),
                holds_session=request.tried[-1:] == [m],
            )
            for m, model in enumerate(models)
        ]
        if self.rules.router in laar.RANKS:
            return laar.pick(self.rules.router, candidates, self.ties.random(), self.rules.alpha)

        def rank(m: int) -> tuple[bool, float]:
            instance = self.instances[m]
            cached_tokens = instance.cached_tokens(r) if candidates[m].tries else 0
            return joint.rank(
                candidates[m], models[m], instance, self.outcomes[m][r].input_tokens, cached_tokens
            )

        return min(range(len(models)), key=rank)
