"""The event loop: arrivals and every instance's steps, in one order of time."""

import math

from cascade.policy import own, tiers
from cascade.policy.tiers import TIER_1, TIER_2
from cascade.sim import (
    accounting,
    admission,
    arrivals,
    decode_steps,
    events,
    groups,
    handoff,
    hbm,
    kept,
    log,
    queues,
    restores,
    router,
    scheduler,
    signals,
    step_end,
)
from cascade.sim.containers.clock import set_wake
from cascade.sim.records import NONE
from cascade.sim.state import AT_PREFILLER, AWAITS_PULL, Instance, Sim
from cascade.traces.tree import BLOCK_TOKENS

REACHED, PAUSED = -1, -2
_EVENTS_A_CALL = 100_000  # between calls, Python shows progress and notices Ctrl-C


def advance(sim: Sim, until_s: float) -> int:
    """Run up to just before `until_s`, and return REACHED.

    It returns sooner with the row of an added request whose reply has come, or with PAUSED to be called again.
    """
    for _ in range(_EVENTS_A_CALL):
        arrival_s, wake_s, turn = arrivals.next_s(sim), sim.clock[1].time_s, sim.clock[1].turn
        signals.refresh(sim, min(arrival_s, wake_s, until_s))
        if min(arrival_s, wake_s) >= until_s:
            _catch_up_all(sim, until_s)
            return REACHED
        if log.is_full(sim.log):
            break
        sim.now.time_s = min(arrival_s, wake_s)
        if turn < 0 and wake_s <= arrival_s:
            _end_step_first(sim, sim.instances[turn + len(sim.instances)], wake_s)
        elif wake_s < arrival_s:  # on a tie the arrival goes first, so a step sees all that came by its start
            _end_and_plan_step(sim, sim.instances[turn], wake_s)
        else:
            r = arrivals.take(sim)
            if not sim.requests[r].routed:
                _route(sim, r, arrival_s)
            elif math.isnan(sim.requests[r].finish_s) and not sim.requests[r].rejected:
                _reach_scheduler(sim, r)
            else:
                _catch_up_all(sim, arrival_s)
                return r
    return PAUSED


def arrive(sim: Sim, r: int) -> int:
    """Take in a request at the instance that it names. The clock must stand at its `arrival_s`."""
    request = sim.requests[r]
    instance = sim.instances[request.instance]
    request.routed, sim.now.time_s = True, request.arrival_s
    signals.count(sim, instance, request, 1)
    if instance.api_request_s or instance.api_token_s:
        # The router counts what it has sent, though the scheduler has yet to see it.
        decode_steps.catch_up(sim, instance, request.arrival_s)
        hit_blocks = hbm.lookup(sim.hbm, instance, request, False)
        queues.set_pending(instance, request, router.new_tokens(request, hit_blocks))
        arrivals.pass_api_server(sim, instance, r)
    else:
        _reach_scheduler(sim, r)
    return r


def _reach_scheduler(sim: Sim, r: int) -> None:
    request = sim.requests[r]
    instance, now_s = sim.instances[request.instance], request.arrival_s
    decode_steps.catch_up(sim, instance, now_s)
    if sim.arrivals.ends_first and instance.step_end_s == now_s:
        _end_step(sim, instance, now_s)
    accounting.open_account(instance, request, now_s)

    found = restores.find_prefix(sim, instance, request)
    new_tokens = 1 if request.stage == AWAITS_PULL else request.input_tokens - found.hbm_blocks * BLOCK_TOKENS
    queues.set_pending(instance, request, new_tokens)
    groups.join(sim, r, instance.index)
    if request.stage != AWAITS_PULL and not tiers.admits(sim.policy, request):
        _refuse(sim, instance, r, now_s)
        return
    own.tell(sim.policy.own, sim.policy.own.on_arrival, request)
    kept.offer(sim, instance, r, now_s)
    queues.set_tier(instance, request, tiers.tier_on_arrival(sim.policy, request))
    if request.logged:
        events.arrived(sim, instance, r, found, now_s)
    planned = restores.plan(sim, instance, request, found, now_s)
    if sim.policy.stage_on_arrival and restores.can_stage(sim, instance, planned):
        restores.stage(sim, instance, r, planned, now_s)
    else:
        queues.enqueue(sim, instance, r)
    if instance.logged and instance.step_end_s >= sim.log.from_s:
        events.load(sim, instance, now_s)
    _set_wake(sim, instance, _next_plan_s(instance, now_s))


def _refuse(sim: Sim, instance: Instance, r: int, now_s: float) -> None:
    request = sim.requests[r]
    queues.set_pending(instance, request, 0)
    signals.end_prefill(instance, request)
    step_end.count_out(sim, instance, request)
    if request.stage == AT_PREFILLER:
        step_end.count_out(sim, sim.instances[sim.handoffs[r].decoder], request)
    request.rejected = True
    arrivals.end(sim, r, now_s)
    _set_wake(sim, instance, _next_plan_s(instance, now_s))


def _route(sim: Sim, r: int, now_s: float) -> None:
    request = sim.requests[r]
    if sim.policy.own.route or sim.policy.own.on_route:
        groups.join(sim, r, groups.ROUTER)
    index = router.route(sim, request, now_s)
    prefiller = NONE if index == NONE else router.route_prefill(sim, request, index)
    sim.router.routed += 1
    if index == NONE:
        request.rejected = True
        arrivals.end(sim, r, now_s)
        return
    request.instance = index
    if prefiller != NONE:
        signals.count(sim, sim.instances[index], request, 1)
        handoff.begin(sim, r, prefiller)
    signals.start_prefill(sim, request)
    arrive(sim, r)


def _catch_up_all(sim: Sim, now_s: float) -> None:
    for index in range(len(sim.instances)):
        decode_steps.catch_up(sim, sim.instances[index], now_s)


def _is_stepping(instance: Instance) -> bool:
    return instance.step_end_s < math.inf


def _next_plan_s(instance: Instance, now_s: float) -> float:
    """With no step scheduled it is now, unless one is still in flight: vLLM then waits for its tokens."""
    if _is_stepping(instance):
        return decode_steps.next_plan_s(instance, instance.step_start_s, instance.step_end_s)
    return max(instance.step_start_s, now_s)


def _set_wake(sim: Sim, instance: Instance, time_s: float) -> None:
    """Instances that wake at one instant take turns by their index. A negative turn goes before arrivals."""
    ends = instance.sampled.first != NONE if instance.async_scheduling else _is_stepping(instance)
    early = sim.arrivals.ends_first and ends
    set_wake(sim.clock, instance.index, time_s, instance.index - early * len(sim.instances))


def _end_step_first(sim: Sim, instance: Instance, now_s: float) -> None:
    """End a step, and plan the next only once the requests that this instant sends have arrived."""
    _end_step(sim, instance, now_s)
    _set_wake(sim, instance, now_s)


def _end_and_plan_step(sim: Sim, instance: Instance, now_s: float) -> None:
    _end_step(sim, instance, now_s)
    if _is_stepping(instance):  # with async scheduling, the scheduled step starts now
        step_end.advance_requests(sim, instance)
    _plan_step(sim, instance, now_s)
    is_idle = not _is_stepping(instance) and instance.step_start_s == now_s
    wake_s = _idle_until_s(sim, instance, now_s) if is_idle else _next_plan_s(instance, now_s)
    if instance.logged:
        _log_step(sim, instance, now_s, instance.step_end_s if _is_stepping(instance) else wake_s)
    elif decode_steps.only_decodes(instance):
        wake_s = decode_steps.wake_s(sim, instance)
    _set_wake(sim, instance, wake_s)


def _plan_step(sim: Sim, instance: Instance, now_s: float) -> None:
    """Schedule a step if there is work for one. It starts now, or when the step in flight ends."""
    instance.step_start_s = instance.compute_start_s = max(instance.step_start_s, now_s)
    scheduler.schedule(sim, instance, now_s)
    decodes, prefill_tokens = (
        instance.decoding.count + instance.pulled,
        instance.prefill_tokens - instance.pulled,
    )
    if decodes + prefill_tokens == 0:
        return
    instance.step_end_s = instance.compute_start_s + (
        sim.base_times[instance.first_base_time + decodes + prefill_tokens].step_s
        + instance.decode_s * decodes
        + (instance.mixed_s if decodes and prefill_tokens else 0.0)
        + instance.pair_s * instance.attention_pairs
        + instance.kv_token_s * (instance.context_tokens + instance.pulled_context_tokens)
    )


def _end_step(sim: Sim, instance: Instance, now_s: float) -> None:
    """End the step in flight, if there is one."""
    decode_steps.catch_up(sim, instance, now_s)
    if _is_stepping(instance) and not instance.async_scheduling:
        step_end.advance_requests(sim, instance)
    step_end.deliver_tokens(sim, instance, now_s)


def _idle_until_s(sim: Sim, instance: Instance, now_s: float) -> float:
    """When to try again after an empty step. A preemption closes a step to admissions, so that is at once."""
    landing_s = _next_landing_s(sim, instance, now_s)
    # But only once while it waits for a restore or a pull, or a request could be admitted and evicted for ever.
    is_waiting = landing_s < math.inf or instance.num_held > 0
    if instance.preempted and (instance.retried_s < now_s or not is_waiting):
        instance.retried_s = now_s
        return now_s
    return landing_s


def _next_landing_s(sim: Sim, instance: Instance, now_s: float) -> float:
    landing_s = math.inf if instance.staging.top == NONE else sim.requests[instance.staging.top].ready_s
    landing_s = min(landing_s, handoff.next_pulled_s(sim, instance))
    r = instance.prefilling.first
    while r != NONE:
        if sim.requests[r].ready_s > now_s:
            landing_s = min(landing_s, sim.requests[r].ready_s)
        r = sim.prefill_links[r].next
    return landing_s


def _log_step(sim: Sim, instance: Instance, now_s: float, end_s: float) -> None:
    lacks = admission.lack(sim, instance, TIER_1), admission.lack(sim, instance, TIER_2)
    events.step(sim, instance, lacks, now_s, end_s)
    r = instance.prefilling.first
    while r != NONE:
        request = sim.requests[r]
        if request.logged and request.scheduled_tokens:
            tokens, start_s = request.scheduled_tokens, instance.step_start_s
            events.span(sim, log.CHUNK, r, tokens, instance.compute_start_s, end_s, start_s)
        r = sim.prefill_links[r].next
