"""Clients that retry, a router, and a simulated instance a model. Each answer is the one that was measured."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from analysis.studies.laar import joint
from analysis.studies.laar.attempts import Attempt
from analysis.studies.laar.fleet import Fleet
from cascade.config.schema import PolicyConfig
from cascade.errors import InputError
from cascade.policy import laar
from cascade.sim.cluster import Cluster, InstanceType, longest_tokens
from cascade.sim.engine import Engine
from cascade.sim.workload import Workload
from cascade.traces.trace import Trace
from cascade.traces.tree import unshared_tree
from profiling.accuracy.lookups import Query
from profiling.accuracy.outcomes import Outcome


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
    tied: int = 1


def replay(fleet: Fleet, rules: Rules, queries: Sequence[Query], arrivals_s: Sequence[float]) -> pd.DataFrame:
    """Return the log of attempts, in which `tied` counts the models of the best rank that each was drawn from.

    The first queries come at these times, and each further one when another ends.
    """
    return _Replay(fleet, rules, queries).run(arrivals_s)


class _Replay:
    """The clients and the router. The engine has a row for each request, model and attempt, in that order."""

    def __init__(self, fleet: Fleet, rules: Rules, queries: Sequence[Query]) -> None:
        self.fleet, self.rules = fleet, rules
        expect = cache(fleet.expect)
        self.requests = [_Request(query, *expect(query)) for query in queries]
        self.outcomes = [[model.measurement.outcomes[query] for query in queries] for model in fleet.models]
        self.engine = _engine(fleet, rules, self.outcomes)
        self.requests_in_flight = [0] * len(fleet.models)
        self.tokens_in_flight = [0] * len(fleet.models)
        self.ties = random.Random(rules.seed)
        self.log: list[tuple[object, ...]] = []

    def run(self, arrivals_s: Sequence[float]) -> pd.DataFrame:
        self.unsent = iter(range(len(arrivals_s), len(self.requests)))
        for arrival_s, r in sorted(zip(arrivals_s, range(len(self.requests)), strict=False)):
            self._take_replies(arrival_s)
            self._send(r, arrival_s)
        self._take_replies(math.inf)
        return pd.DataFrame(self.log, columns=[*Attempt._fields, "tied"])

    def _take_replies(self, until_s: float) -> None:
        for row in self.engine.replies(until_s):
            r, now_s = row // self._row(1, 0, 0), self.engine.now_s
            if self._needs_retry(r, now_s):
                self._send(r, now_s)
            elif (following := next(self.unsent, None)) is not None:
                self._send(following, now_s)

    def _row(self, r: int, m: int, attempt: int) -> int:
        return (r * len(self.fleet.models) + m) * self.rules.max_attempts + attempt

    def _send(self, r: int, now_s: float) -> None:
        request = self.requests[r]
        m, request.tied = self._route(r)
        if not request.tried:
            request.first_sent_s = now_s
        request.sent_s = now_s
        # Cascade's deadline is for the first token, so the decode's time is set aside.
        since_s = request.first_sent_s if self.rules.router == joint.JOINT else now_s
        deadline_s = since_s + self.rules.slo_s - self.fleet.models[m].decode_s
        overhead_s = self.fleet.models[m].system.request_overhead_s
        self.engine.add_request(self._row(r, m, len(request.tried)), m, deadline_s, reply_delay_s=overhead_s)
        request.tried.append(m)
        self.requests_in_flight[m] += 1
        self.tokens_in_flight[m] += request.tokens

    def _needs_retry(self, r: int, now_s: float) -> bool:
        """Log the answer to the request's last attempt, and say whether it must try again."""
        request = self.requests[r]
        m, attempt = request.tried[-1], len(request.tried)
        self.requests_in_flight[m] -= 1
        self.tokens_in_flight[m] -= request.tokens
        correct = self.outcomes[m][r].correct
        answer = Attempt(r, attempt, self.fleet.models[m].name, now_s - request.sent_s, correct)
        self.log.append((*answer, request.tied))
        return not correct and attempt < self.rules.max_attempts

    def _route(self, r: int) -> tuple[int, int]:
        """Return the model for a request's next attempt, and how many models had its rank."""
        request, models = self.requests[r], self.fleet.models
        loads = [self.engine.load(m) for m in range(len(models))]
        candidates = [
            laar.Candidate(
                success=request.successes[m],
                s_per_token=self.fleet.fitted.models[model.name].s_per_token,
                tokens=request.tokens,
                tokens_in_flight=self.tokens_in_flight[m],
                requests_in_flight=self.requests_in_flight[m],
                waiting=loads[m].waiting,
                tries=request.tried.count(m),
                holds_session=request.tried[-1:] == [m],
            )
            for m, model in enumerate(models)
        ]
        if self.rules.router in laar.RANKS:
            ranks = [laar.RANKS[self.rules.router](each, self.rules.alpha) for each in candidates]
            m = laar.pick(self.rules.router, candidates, self.ties.random(), self.rules.alpha)
            return m, ranks.count(ranks[m])

        def rank(m: int) -> tuple[bool, float]:
            cached_tokens = self.engine.cached_tokens(self._row(r, m, 0), m) if candidates[m].tries else 0
            return joint.rank(
                candidates[m], models[m], loads[m], self.outcomes[m][r].input_tokens, cached_tokens
            )

        return min(range(len(models)), key=rank), 1


def _engine(fleet: Fleet, rules: Rules, outcomes: list[list[Outcome]]) -> Engine:
    """An instance a model. A request's attempts on one model share their prompt's blocks."""
    for model, its_outcomes in zip(fleet.models, outcomes, strict=True):
        longest = longest_tokens(model.config, model.system)
        if max(each.input_tokens + each.output_tokens for each in its_outcomes) > longest:
            raise InputError(f"{model.name} was profiled with too short a context for its queries")
    lengths = [(each.input_tokens, each.output_tokens) for row in zip(*outcomes, strict=True) for each in row]
    inputs, outputs = np.array(lengths).T
    prompt = np.arange(len(lengths)).repeat(rules.max_attempts)
    trace = Trace(
        name="lookups",
        arrival_s=np.zeros(len(prompt)),
        input_tokens=inputs[prompt],
        output_tokens=outputs[prompt],
        class_id=np.zeros(len(prompt), np.int32),
        conversation=prompt,
        tree=unshared_tree(inputs, prompt),
        classes=("lookup",),
        synthetic=True,
        checksums={},
    )
    types = [
        InstanceType(model.system, model.config.engine, model.config.memory, 1) for model in fleet.models
    ]
    # Each attempt brings its own deadline, and the SLO on TTCA sets no TPOT.
    return Engine(
        Cluster(types, rules.policy), Workload(trace, [(0.0, math.inf)], np.full(len(trace), math.inf))
    )
