"""The event loop: arrivals and every instance's steps, in one time order."""

import math

from cascade.policy import tiers
from cascade.sim import accounting, queues, residents, restores, router, scheduler
from cascade.sim.containers.clock import set_wake
from cascade.sim.jit import inline, jit
from cascade.sim.records import NONE
from cascade.sim.state import Instance, Sim
from cascade.traces.tree import BLOCK_TOKENS


def advance(sim: Sim, start: int, stop: int, until_s: float) -> None:
    """Take in requests `start` to `stop`, then go on to just before `until_s`, which no arrival may precede."""
    for r in range(start, stop):
        # Arrivals go before steps of the same time, so a step sees all that arrived by its start.
        _run_until(sim, sim.requests[r].arrival_s)
        if not sim.requests[r].rejected:
            _arrive(sim, r)
    _run_until(sim, until_s)


@jit
def _arrive(sim: Sim, r: int) -> None:
    request = sim.requests[r]
    now_s = request.arrival_s
    request.instance = router.route(sim, r)
    instance = sim.instances[request.instance]
    instance.num_requests += 1
    accounting.open_account(instance, request, now_s)

    found = restores.find_prefix(sim, instance, request)
    queues.set_pending(instance, request, request.input_tokens - found.hbm_blocks * BLOCK_TOKENS)
    queues.set_tier(instance, request, tiers.tier_on_arrival(sim.policy, request))
    planned = restores.plan(sim, instance, request, found, now_s)
    if sim.policy.stage_on_arrival and restores.can_stage(sim, planned):
        restores.stage(sim, instance, r, planned, now_s)
    else:
        queues.enqueue(sim, instance, r)
    if not instance.stepping:
        set_wake(sim.clock, instance.index, now_s)


@jit
def _run_until(sim: Sim, until_s: float) -> None:
    while sim.clock[1].time_s < until_s:
        now_s, instance = sim.clock[1].time_s, sim.instances[sim.clock[1].instance]
        if instance.stepping:
            _finish_step(sim, instance, now_s)
        set_wake(sim.clock, instance.index, _start_step(sim, instance, now_s))


@inline
def _start_step(sim: Sim, instance: Instance, now_s: float) -> float:
    """Start a step if there is work for one, and return when the instance next needs attention."""
    instance.compute_start_s = now_s
    scheduler.schedule(sim, instance, now_s)
    decodes, settings = instance.decoding.count, sim.settings
    instance.stepping = decodes + instance.prefill_tokens > 0
    if not instance.stepping:
        return now_s if instance.preempted else _next_landing_s(sim, instance, now_s)
    step_s: float = (
        sim.base_s[decodes + instance.prefill_tokens]
        + (settings.mixed_s if decodes and instance.prefill_tokens else 0.0)
        + settings.pair_s * instance.attention_pairs
        + settings.kv_token_s * instance.context_tokens
    )
    return instance.compute_start_s + step_s


@inline
def _finish_step(sim: Sim, instance: Instance, now_s: float) -> None:
    instance.steps += 1
    instance.context_tokens += instance.decoding.count
    while instance.decoding.top != NONE and sim.heap_nodes[instance.decoding.top].key == instance.steps:
        _complete(sim, instance, instance.decoding.top, now_s)
    if instance.prefill_tokens:
        _finish_chunks(sim, instance, now_s)


@jit
def _finish_chunks(sim: Sim, instance: Instance, now_s: float) -> None:
    r = instance.prefilling.first
    while r != NONE:
        request = sim.requests[r]
        if request.scheduled_tokens:
            accounting.charge_step(instance, request, now_s)
            request.scheduled_tokens = 0
        if request.computed_tokens == queues.known_tokens(request):
            if request.generated_tokens == 0:
                request.first_token_s = now_s
                restores.write_through(sim, request)
            request.generated_tokens += 1
            if request.generated_tokens == request.output_tokens:
                _complete(sim, instance, r, now_s)
            else:
                residents.start_decoding(sim, instance, r)
        r = sim.watched_links[r].next


@inline
def _complete(sim: Sim, instance: Instance, r: int, now_s: float) -> None:
    residents.leave(sim, instance, r)
    sim.requests[r].finish_s = now_s
    instance.num_requests -= 1


@jit
def _next_landing_s(sim: Sim, instance: Instance, now_s: float) -> float:
    landing_s = math.inf if instance.staging.top == NONE else sim.requests[instance.staging.top].ready_s
    r = instance.prefilling.first
    while r != NONE:
        if sim.requests[r].ready_s > now_s:
            landing_s = min(landing_s, sim.requests[r].ready_s)
        r = sim.watched_links[r].next
    return landing_s
