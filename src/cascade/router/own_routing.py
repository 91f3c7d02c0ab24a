"""A policy file's `route` and `on_route` in the picker, with their states."""

import logging
import time
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from cascade.config.policy_paths import SWITCHES, declared_switches
from cascade.errors import InputError
from cascade.policy.own import CandidateView, RouteView
from cascade.policy.own_file import ROUTING_RULES, PolicyFile
from cascade.policy.routing import ROUTERS, Candidate, Query
from cascade.router.picker import Attempt

# Of tenants, and of sessions. Clients name both, so those seen least recently are forgotten.
MAX_STATES = 100_000
REPLACED_ROUTER = "cache_aware"  # as in the simulator


class OwnRouting:
    """A mistake in a rule never fails a request: the answer is taken as 0, and the first mistake is logged."""

    def __init__(self, file: PolicyFile, honoured: list[str]) -> None:
        self._rules = {name: file.guarded(name, self._report) for name in honoured}
        self.routes, self.mistakes = "route" in self._rules, 0
        self._new_state = file.new_state
        self._tenant, self._session, self._instance = (
            _states(file, kind) for kind in ("TenantState", "SessionState", "InstanceState")
        )

    def request_view(self, attempt: Attempt, query: Query) -> RouteView:
        """A request that names no session is a session of its own."""
        tenant, session_id = attempt.tenant or attempt.class_name, attempt.session_id
        # A name may be as long as a body, so only its hash is kept.
        session = self._session(hash(session_id)) if session_id else self._new_state("SessionState")
        names = attempt.class_name, tenant, query.session
        return RouteView(time.monotonic(), query.tokens, *names, self._tenant(hash(tenant)), session)

    def ask(self, name: str, request: RouteView, number: int, candidate: Candidate) -> float:
        """`number` is the endpoint's place in `endpoints`. A rule that the file lacks answers 0."""
        if name not in self._rules:
            return 0.0
        loads = candidate.requests, candidate.waiting, candidate.kv_usage, candidate.pending_tokens
        return self._rules[name](
            request, CandidateView(number, *loads, candidate.hbm_tokens, self._instance(number))
        )

    def _report(self, mistake: InputError) -> None:
        self.mistakes += 1
        if self.mistakes == 1:
            logging.getLogger("cascade").error(
                "%s. This and any later mistake count as an answer of 0.", mistake
            )


def honoured_rules(file: PolicyFile, router: str) -> list[str]:
    """A router among models runs no rule, and any other but `cache_aware` takes the place of `route`."""
    runs = ROUTING_RULES if router == REPLACED_ROUTER else ("on_route",) if router in ROUTERS else ()
    return [name for name in runs if name in file.rules]


def describe(file: PolicyFile, honoured: list[str], router: str) -> str:
    """Say what the file gave, and which of that has no effect in the picker."""
    sentences = [file.describe(), f"The picker runs {', '.join(honoured) or 'none of it'}."]
    scheduling = [name for name in file.rules if name not in ROUTING_RULES]
    if scheduling := scheduling + [SWITCHES] * bool(declared_switches(str(file.path))):
        sentences.append(f"It cannot honour {', '.join(scheduling)}: give the file to the vLLM plug-in too.")
    if replaced := [name for name in ROUTING_RULES if name in file.rules and name not in honoured]:
        sentences.append(f"router={router} replaces {', '.join(replaced)}.")
    return " ".join(sentences)


def _states(file: PolicyFile, kind: str) -> Callable[[int], Any]:
    return lru_cache(MAX_STATES)(lambda _: file.new_state(kind))
