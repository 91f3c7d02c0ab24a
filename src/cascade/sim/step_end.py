"""The two halves of a step's end: its requests advance, and its tokens are delivered.

Without async scheduling both happen when the step ends. With it the next step is planned as this one starts,
so its requests advance then, on the strength of tokens that are delivered only when it ends.
"""

import math

from cascade.policy import own
from cascade.sim import (
    accounting,
    arrivals,
    cpu_caches,
    events,
    handoff,
    hbm,
    kept,
    log,
    observed,
    queues,
    residents,
    restores,
    signals,
)
from cascade.sim.containers import array_heap, chain
from cascade.sim.records import NONE
from cascade.sim.state import Instance, Request, Sim


def advance_requests(sim: Sim, instance: Instance) -> None:
    """Count the scheduled step as computed, and note in `sampled` whose first or last token it yields."""
    end_s = instance.step_end_s
    instance.steps += 1
    instance.context_tokens += instance.decoding.count
    while instance.decoding.count and array_heap.top(instance.decoding, sim.decodes).key == instance.steps:
        r = array_heap.top(instance.decoding, sim.decodes).request
        residents.pass_decode_event(sim, instance, r)
        cpu_caches.prefetch_decodes(sim, instance)
        if sim.requests[r].finishing:
            chain.append(instance.sampled, sim.prefill_links, r)
    if instance.prefill_tokens:
        _advance_prefills(sim, instance, end_s)
        observed.start_step(instance)
    if instance.compute_start_s > instance.step_start_s:
        instance.stall_end_s = instance.compute_start_s
    instance.step_start_s = instance.compute_start_s = end_s
    instance.step_end_s = math.inf


def deliver_tokens(sim: Sim, instance: Instance, now_s: float) -> None:
    """Hand over the tokens in `sampled`. Only now does a finished request give up its slot and its blocks."""
    observed.end_step(instance)
    while instance.sampled.first != NONE:
        r = instance.sampled.first
        chain.remove(instance.sampled, sim.prefill_links, r)
        signals.end_prefill(instance, sim.requests[r])
        if instance.prefills_only:
            restores.write_through(sim, instance, sim.requests[r], now_s)
            own.tell(sim.policy.own, sim.policy.own.on_first_token, sim.requests[r])
            own.tell(sim.policy.own, sim.policy.own.on_finish, sim.requests[r])
            count_out(sim, instance, sim.requests[r])
            handoff.pass_to_decoder(sim, instance, r, now_s)
            continue
        if sim.requests[r].decode_start_step == instance.steps:
            _deliver_prefill(sim, instance, r, now_s)
        if sim.requests[r].finishing:
            _finish(sim, instance, r, now_s)


def _advance_prefills(sim: Sim, instance: Instance, end_s: float) -> None:
    r = instance.prefilling.first
    while r != NONE:
        request, following = sim.requests[r], sim.prefill_links[r].next
        if request.scheduled_tokens:
            accounting.charge_step(instance, request, end_s)
            request.scheduled_tokens = 0
        if request.computed_tokens == queues.known_tokens(request):
            residents.end_prefill(sim, instance, r)
            chain.append(instance.sampled, sim.prefill_links, r)
        r = following


def _deliver_prefill(sim: Sim, instance: Instance, r: int, now_s: float) -> None:
    request = sim.requests[r]
    if request.generated_tokens == 1:
        request.first_token_s = now_s
        restores.write_through(sim, instance, request, now_s)
        own.tell(sim.policy.own, sim.policy.own.on_first_token, request)
    if request.logged:
        events.write(sim, log.FIRST_TOKEN if request.generated_tokens == 1 else log.DECODING, r, now_s)


def _finish(sim: Sim, instance: Instance, r: int, now_s: float) -> None:
    request = sim.requests[r]
    count_out(sim, instance, request)  # while its path is still the prompt's
    if not request.evicted:
        if len(sim.replies) and sim.replies[r].node != NONE:
            hbm.follow_reply(sim.hbm, instance, request, sim.replies[r])
            restores.write_through(sim, instance, request, now_s)
        kept.offer(sim, instance, r, now_s)
        residents.leave(sim, instance, r, False)
    request.finish_s = now_s
    if sim.policy.max_tpot_miss_share:
        observed.finish(instance, request)
    own.tell(sim.policy.own, sim.policy.own.on_finish, request)
    if request.logged:
        events.write(sim, log.FINISHED, r, now_s)
    arrivals.end(sim, r, now_s)


def count_out(sim: Sim, instance: Instance, request: Request) -> None:
    signals.count(sim, instance, request, -1)
    sim.router.fewest_requests = min(sim.router.fewest_requests, instance.num_requests)
