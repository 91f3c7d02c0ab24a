"""A policy file that is no good policy. It makes the batches depend on as much as it can of what rules are shown."""

from cascade.policy.own import InstanceView, RequestView, step_s

SWITCHES = {"overtake": True, "max_token_budget": 1024}


class Params:
    max_waiting_tokens = 1500
    keep_s = 5.0


class RequestState:
    turn = 0


class TenantState:
    unfinished = 0


class SessionState:
    turns = 0


class InstanceState:
    first_tokens = 0
    starts = 0


def admit(request: RequestView, budget_s: float) -> bool:
    instance = request.instance
    is_full = instance.waiting_tokens > Params.max_waiting_tokens or instance.waiting + instance.running > 22
    return bool(request.tenant_state.unfinished < 3 or (budget_s > 0 and not is_full))


def on_arrival(request: RequestView) -> None:
    request.tenant_state.unfinished += 1
    request.session_state.turns += 1
    request.state.turn = request.session_state.turns


def order(request: RequestView) -> float:
    return float(request.deadline_s + 0.1 * (request.tenant_state.unfinished - request.state.turn))


def step_size(instance: InstanceView, slack_s: float) -> int:
    state = instance.state
    jitter = (instance.steps + instance.prefilled_tokens + state.starts + state.first_tokens) % 7
    return int(600 + jitter if step_s(instance, 600) < slack_s else 90 + jitter)


def on_start(request: RequestView) -> None:
    request.instance.state.starts += 1


def on_first_token(request: RequestView) -> None:
    request.instance.state.first_tokens += 1


def keep(request: RequestView) -> float:
    return Params.keep_s if request.tenant != "tenant 0" else 0.0


def on_finish(request: RequestView) -> None:
    request.tenant_state.unfinished -= 1
