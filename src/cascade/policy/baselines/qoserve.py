"""QoServe, or Niyama (github.com/microsoft/sarathi-serve at 72339db): deadlines, relegation and steps sized by slack.

Departures: token n is due n TPOT targets after the first token, and not after the TTFT deadline, since that is how TPOT
is scored here. Relegated requests are served by arrival. A step may grow past 2,552 tokens, to `engine.token_budget`.
"""

from cascade.policy.own import InstanceView, RequestView, step_s

SWITCHES = {"background_restore": True, "stage_on_arrival": True, "overtake": True, "max_token_budget": 2552,
            "guardband": 1.0}  # fmt: skip


class Params:
    token_s = 0.008  # added to a request's deadline for each token that it has yet to compute
    margin = 1.2  # on a step's predicted time
    decay = 0.995
    low_free_tokens = 32_000


class InstanceState:
    tokens_per_s = 0.0


def order(request: RequestView) -> float:
    return request.deadline_s + Params.token_s * (request.input_tokens - request.reusable_tokens)


def demote(request: RequestView, budget_s: float) -> bool:
    rate: float = request.instance.state.tokens_per_s
    tokens = request.input_tokens - request.reusable_tokens
    return rate > 0 and not request.started and request.now_s + tokens / rate > request.deadline_s


def step_size(instance: InstanceView, slack_s: float) -> int:
    most = (
        min(instance.token_budget, 512)
        if instance.free_tokens < Params.low_free_tokens
        else instance.token_budget
    )
    tokens = most
    while tokens > 128 and Params.margin * step_s(instance, tokens) > slack_s:
        tokens = max((tokens - 1) // 256 * 256, 128)
    state, rate = instance.state, max(tokens - instance.decodes, 0) / step_s(instance, tokens)
    state.tokens_per_s = (
        Params.decay * state.tokens_per_s + (1 - Params.decay) * rate if state.tokens_per_s else rate
    )
    return tokens
