"""What a policy file's rules are shown, and where they take the place of the built-in ones."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from cascade.policy import step_model
from cascade.policy.step_model import Load


class InstanceView(NamedTuple):
    """The instance that schedules the request."""

    now_s: float
    steps: int  # so far
    prefilled_tokens: int  # so far
    waiting: int
    waiting_tokens: int  # that those would have to compute
    running: int
    decodes: int
    context_tokens: int  # summed over the decodes
    free_tokens: int  # of its KV cache
    slots: int
    token_budget: int  # the most tokens in a step
    ttft_slo_s: float  # these two are the tightest among the classes
    tpot_slo_s: float
    prefix_tokens: int  # in `step_size`, what the first prefill in line has cached or computed
    load: Load  # for `step_s`
    state: Any


class RequestView(NamedTuple):
    """A request at its instance. It is a copy, so a rule can change only the states."""

    arrival_s: float
    deadline_s: float
    latest_start_s: float
    input_tokens: int
    reusable_tokens: int
    tier: int
    now_s: float = 0.0
    tpot_slo_s: float = 0.0
    started: bool = False
    generated_tokens: int = 0
    preemptions: int = 0
    class_name: str = ""
    tenant: str = ""
    session: int = 0
    state: Any = None
    tenant_state: Any = None
    session_state: Any = None
    instance: Any = None  # an InstanceView


class RouteView(NamedTuple):
    """A request at the router."""

    now_s: float
    input_tokens: int
    class_name: str
    tenant: str
    session: int
    tenant_state: Any
    session_state: Any


class CandidateView(NamedTuple):
    """An instance, as the router sees it for one request."""

    number: int
    requests: int
    waiting: int
    kv_usage: float
    pending_tokens: int
    cached_tokens: int
    state: Any


def step_s(instance: InstanceView, tokens: int) -> float:
    """The expected time of a step of this many tokens, the decodes' included."""
    chunk = max(tokens - instance.decodes, 0)
    return step_model.step_s(instance.load, chunk, step_model.attention_pairs(chunk, instance.prefix_tokens))


# A rule as its host calls it: with the host's own record of a request or an instance, and a number. It never raises.
Rule = Callable[[Any, float], float]


class OwnRules(NamedTuple):
    """0 stands for a rule that is left out. Compiled code sees the others as addresses."""

    order: Rule | Literal[0] = 0
    demote: Rule | Literal[0] = 0
    restore: Rule | Literal[0] = 0
    victim: Rule | Literal[0] = 0
    admit: Rule | Literal[0] = 0
    step_size: Rule | Literal[0] = 0
    keep: Rule | Literal[0] = 0
    route: Rule | Literal[0] = 0
    on_route: Rule | Literal[0] = 0
    on_arrival: Rule | Literal[0] = 0
    on_start: Rule | Literal[0] = 0
    on_first_token: Rule | Literal[0] = 0
    on_finish: Rule | Literal[0] = 0
    keys_change: bool = False  # `order` reads something that changes while a request waits
    has_session_state: bool = False
    host: int = 0  # the address at which compiled rules find the simulation and their states


def ask(own: OwnRules, rule: Rule, subject: Any, value: float) -> float:
    """The simulator gives this function a compiled form of its own."""
    return rule(subject, value)


def tell(own: OwnRules, hook: Rule | Literal[0], subject: Any) -> None:
    """Call one of the `on_` functions, if the file has it."""
    if hook:
        ask(own, hook, subject, 0.0)
