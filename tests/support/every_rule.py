"""A policy file of no merit, in which every rule, state and field of a view has some effect on the schedule."""

import math

from cascade.policy.own import step_s


class Params:
    most_waiting = 9
    keep_s = 0.31


class RequestState:
    work_s = 0.0
    starts = 0


class TenantState:
    served_tokens = 0
    routed = 0


class SessionState:
    turns = 0
    home = -1


class InstanceState:
    routed_tokens = 0
    first_tokens = 0
    refused = False


def route(request, instance):
    away = request.session_state.home != instance.number
    load = instance.requests + instance.waiting + 3.1 * instance.kv_usage + instance.pending_tokens / 97
    past = instance.state.routed_tokens / 1009 + (request.tenant_state.routed + instance.number) % 2
    return load + past + 1.7 * away - instance.cached_tokens / request.input_tokens


def on_route(request, instance):
    request.session_state.home = instance.number
    request.tenant_state.routed += 1 + (request.session + len(request.tenant) + int(request.now_s)) % 2
    instance.state.routed_tokens += request.input_tokens


def admit(request, budget_s):
    instance = request.instance
    is_full = instance.waiting + instance.waiting_tokens / 501 > Params.most_waiting
    instance.state.refused = (is_full or budget_s < -0.02) and not instance.state.refused
    return not instance.state.refused


def on_arrival(request):
    request.state.work_s = request.deadline_s - request.latest_start_s
    request.session_state.turns += 1


def order(request):
    waited_s = request.now_s - request.arrival_s
    served = request.tenant_state.served_tokens / 1013 - request.session_state.turns / 7
    return served - waited_s / request.state.work_s - (request.class_name == "0.11 s") + request.preemptions


def demote(request, budget_s):
    return budget_s < -request.tpot_slo_s and not request.started


def restore(request, budget_s):
    return math.inf if request.state.starts or request.tier == 2 else budget_s


def victim(request, budget_s):
    return request.state.starts * 50 - request.reusable_tokens


def step_size(instance, slack_s):
    tokens = instance.token_budget - (instance.steps + instance.prefilled_tokens + instance.prefix_tokens) % 3
    if instance.free_tokens < instance.context_tokens or instance.running == instance.slots:
        tokens -= instance.state.first_tokens % 4
    while tokens > 2 and step_s(instance, tokens) > min(slack_s + instance.tpot_slo_s, instance.ttft_slo_s):
        tokens //= 2
    return tokens


def on_start(request):
    request.state.starts += 1
    request.tenant_state.served_tokens += request.input_tokens


def on_first_token(request):
    request.instance.state.first_tokens += 1 + request.instance.decodes


def keep(request):
    if request.generated_tokens:
        return Params.keep_s * (request.session % 3)
    return math.inf if request.input_tokens % 2 else 0.0


def on_finish(request):
    request.tenant_state.served_tokens += 2 * request.generated_tokens
