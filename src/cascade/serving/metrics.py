"""Prometheus metrics. The engine has its own process, so /metrics shows them only in multiprocess mode."""

from collections.abc import Callable, Iterable
from functools import cache

from prometheus_client import Counter, Gauge, Histogram

from cascade.serving.targets import CLASS_KEY, SLO_KEY, TENANT_KEY

_BUDGET_BUCKETS_S = (0, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 300)


class Metrics:
    def __init__(self) -> None:
        self._updates: list[tuple[Callable[[float], None], float]] = []
        self.budget = Histogram(
            "cascade:budget_seconds", "Latency budget on arrival.", ["slo_class"], buckets=_BUDGET_BUCKETS_S
        )
        self.demotions = Counter("cascade:demotions", "Moves to Tier 2.", ["slo_class"])
        self.promotions = Counter("cascade:promotions", "Moves back to Tier 1.", ["slo_class"])
        self.tier2_waiting = Gauge(
            "cascade:tier2_waiting", "Requests that wait in Tier 2.", multiprocess_mode="livesum"
        )
        self.overtakes = Counter("cascade:overtakes", "Dispatches ahead of a started prefill of Tier 1.")
        self.preemptions = Counter("cascade:preemptions", "The policy's victims, by their state.", ["state"])
        self.invalid_requests = Counter(
            "cascade:invalid_requests", "Requests given a default, by the key at fault.", ["key"]
        )
        self.refusals = Counter("cascade:refusals", "Requests that the policy did not admit.", ["slo_class"])
        self.policy_errors = Counter("cascade:policy_errors", "Calls in which a rule of policy.path failed.")
        self.restore_decisions = Counter(
            "cascade:restore_decisions", "Hits below HBM, by how much was restored.", ["decision"]
        )
        self.restore_tokens = Counter(
            "cascade:restore_tokens", "Tokens found below HBM, by what became of them.", ["outcome"]
        )

    def later(self, update: Callable[[float], None], value: float) -> None:
        """Keep an update until `flush`. Each writes to a file, which costs far less in a batch than once a step."""
        self._updates.append((update, value))

    def flush(self) -> None:
        for update, value in self._updates:
            update(value)
        self._updates.clear()

    def declare(self, classes: Iterable[str]) -> None:
        """Start every series at zero, or a rate over it would miss its first event."""
        for metric, values in (
            (self.demotions, classes),
            (self.promotions, classes),
            (self.refusals, classes),
            (self.preemptions, ("dispatched", "prefill", "decode")),
            (self.invalid_requests, (CLASS_KEY, SLO_KEY, TENANT_KEY)),
            (self.restore_decisions, ("all", "part", "none")),
            (self.restore_tokens, ("restored", "recomputed")),
        ):
            for value in values:
                metric.labels(value)


@cache
def shared_metrics() -> Metrics:
    """Return the process's one set of metrics, since Prometheus lets it register each name only once."""
    return Metrics()
