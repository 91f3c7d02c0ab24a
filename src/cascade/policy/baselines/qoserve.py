"""QoServe, or Niyama (github.com/microsoft/sarathi-serve at 72339db): deadlines, relegation and steps sized by slack.

Departures: token n is due n TPOT targets after the first token, as TPOT is scored here, and a decode that has already
missed holds back no step. Relegated requests are served by arrival. Throughput is predicted for each step, and not
timed. A step may be any multiple of 256 tokens, up to 2,552 or a larger `engine.token_budget`.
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
    is_low = instance.free_tokens < Params.low_free_tokens
    tokens, stride = (min(instance.token_budget, 512), 128) if is_low else (instance.token_budget, 256)
    while tokens > 128 and Params.margin * step_s(instance, tokens) > slack_s:
        tokens = max((tokens - 1) // stride * stride, 128)
    state = instance.state
    if tokens > instance.decodes:  # only steps with prefills count
        rate = (tokens - instance.decodes) / step_s(instance, tokens)
        state.tokens_per_s += (rate - state.tokens_per_s) * (1 - Params.decay if state.tokens_per_s else 1.0)
    return tokens
