"""An instance's two waiting queues, and the budgets that move requests between them."""

import math

from cascade.policy import budget, order, step_model, tiers
from cascade.policy.tiers import TIER_1, TIER_2
from cascade.sim import events, log, observed
from cascade.sim.containers import chain, heap
from cascade.sim.containers.chain import Chain
from cascade.sim.containers.heap import Heap
from cascade.sim.records import NONE
from cascade.sim.state import Instance, Request, Sim


def known_tokens(request: Request) -> int:
    """What a prefill must cover: the prompt and, after a preemption, the tokens generated so far."""
    return request.input_tokens + request.generated_tokens


def budget_s(request: Request, now_s: float) -> float:
    return budget.remaining_budget_s(request.latest_start_s, now_s)


def estimate(sim: Sim, instance: Instance, request: Request) -> None:
    """Price the compute that remains past the request's reusable prefix, at the instance's present load."""
    request.latest_start_s = _latest_start_s(
        sim, instance, request, instance.decoding.count, instance.context_tokens
    )


def _latest_start_s(
    sim: Sim, instance: Instance, request: Request, decodes: int, context_tokens: int
) -> float:
    new_tokens = known_tokens(request) - request.reusable_tokens
    if sim.policy.correct_estimates:
        load = observed.load_of(instance, decodes, context_tokens)
        estimate_s = step_model.prefill_s(load, new_tokens, request.reusable_tokens)
    else:
        estimate_s = budget.latency_s(
            instance.estimator, new_tokens, request.reusable_tokens, decodes, context_tokens
        )
    return budget.latest_start_s(request.deadline_s, estimate_s * request.estimate_factor)


def set_pending(instance: Instance, request: Request, tokens: int) -> None:
    instance.pending_tokens += tokens - request.pending_tokens
    request.pending_tokens = tokens


def waiting(instance: Instance, tier: int) -> Heap:
    return instance.tier1 if tier == TIER_1 else instance.tier2


def enqueue(sim: Sim, instance: Instance, r: int) -> None:
    request = sim.requests[r]
    request.queued_estimate_s = request.deadline_s - request.latest_start_s
    request.queued_tokens = known_tokens(request) - request.reusable_tokens
    instance.waiting_tokens += request.queued_tokens
    if sim.policy.tenant_queues and request.tier == TIER_1 and not request.started:
        request.in_tenant_queue = True
        chain.append(_tenant_queue(sim, r), sim.running_links, r)
        if _tenant_queue(sim, r).first != r:
            heap.push(instance.tier1, sim.requests, r, math.inf)
            return
    _compete(sim, instance, r)
    if request.tier == TIER_2 and sim.policy.promote and request.generated_tokens == 0:
        _add_promotable(sim, instance, r)


def dequeue(sim: Sim, instance: Instance, r: int) -> None:
    request = sim.requests[r]
    instance.waiting_tokens -= request.queued_tokens
    _withdraw(sim, instance, r)
    _remove_promotable(sim, instance, r)
    if request.in_tenant_queue:
        request.in_tenant_queue = False
        queue = _tenant_queue(sim, r)
        was_first = queue.first == r
        chain.remove(queue, sim.running_links, r)
        if was_first and queue.first != NONE:
            _withdraw(sim, instance, queue.first)
            _compete(sim, instance, queue.first)


def reorder(sim: Sim, instance: Instance) -> None:
    """Where keys change as requests wait, ask for some of them again, in turn."""
    for _ in range(min(instance.num_reordered, sim.policy.max_reviews)):
        r = instance.reordered.first
        chain.remove(instance.reordered, sim.prefill_links, r)
        chain.append(instance.reordered, sim.prefill_links, r)
        key = order.order_key(sim.policy, sim.requests[r])
        if key != sim.requests[r].key:
            heap.remove(instance.tier1, sim.requests, r)
            heap.push(instance.tier1, sim.requests, r, key)


def _compete(sim: Sim, instance: Instance, r: int) -> None:
    request = sim.requests[r]
    heap.push(waiting(instance, request.tier), sim.requests, r, order.order_key(sim.policy, request))
    if sim.policy.own.keys_change and request.tier == TIER_1 and request.generated_tokens == 0:
        request.reordered = True
        instance.num_reordered += 1
        chain.append(instance.reordered, sim.prefill_links, r)


def _withdraw(sim: Sim, instance: Instance, r: int) -> None:
    request = sim.requests[r]
    heap.remove(waiting(instance, request.tier), sim.requests, r)
    if request.reordered:
        request.reordered = False
        instance.num_reordered -= 1
        chain.remove(instance.reordered, sim.prefill_links, r)


def _tenant_queue(sim: Sim, r: int) -> Chain:
    return sim.tenants.rows[sim.members[r].tenant_row].waiting


def set_tier(instance: Instance, request: Request, tier: int) -> None:
    if tier > request.tier:
        instance.demotions += 1
    elif tier < request.tier:
        instance.promotions += 1
    request.tier = tier


def demote_expired(sim: Sim, instance: Instance, now_s: float) -> None:
    """Demote from the head of Tier 1, so that no request is dispatched from it with its budget spent."""
    while (
        instance.tier1.top != NONE
        and tiers.next_tier(sim.policy, sim.requests[instance.tier1.top], now_s) == TIER_2
    ):
        _move(sim, instance, instance.tier1.top, TIER_2, now_s)


def review_budgets(sim: Sim, instance: Instance, now_s: float) -> None:
    """Before a step, estimate the started prefills and the promotable again, and move those that are due."""
    r = instance.prefilling.first
    while r != NONE:
        request = sim.requests[r]
        request.reusable_tokens = request.computed_tokens
        estimate(sim, instance, request)
        tier = tiers.next_tier(sim.policy, request, now_s)
        if tier != request.tier:
            instance.num_tier2_running += tier - request.tier
            _change_tier(sim, instance, r, tier, now_s)
        r = sim.prefill_links[r].next

    demote_expired(sim, instance, now_s)

    for _ in range(min(instance.num_promotable, sim.policy.max_reviews)):
        _review_promotable(sim, instance, instance.promotable.first, now_s)


def _review_promotable(sim: Sim, instance: Instance, r: int, now_s: float) -> None:
    request = sim.requests[r]
    _remove_promotable(sim, instance, r)
    # No load gives a smaller estimate than none, so one with no budget even then is not asked again.
    if _latest_start_s(sim, instance, request, 0, 0) > now_s:
        estimate(sim, instance, request)
        if tiers.next_tier(sim.policy, request, now_s) == TIER_1:
            _move(sim, instance, r, TIER_1, now_s)
        else:
            _add_promotable(sim, instance, r)


def _move(sim: Sim, instance: Instance, r: int, tier: int, now_s: float) -> None:
    dequeue(sim, instance, r)
    _change_tier(sim, instance, r, tier, now_s)
    enqueue(sim, instance, r)


def _change_tier(sim: Sim, instance: Instance, r: int, tier: int, now_s: float) -> None:
    set_tier(instance, sim.requests[r], tier)
    if sim.requests[r].logged:
        events.write(sim, log.PROMOTED if tier == TIER_1 else log.DEMOTED, r, now_s)


def _add_promotable(sim: Sim, instance: Instance, r: int) -> None:
    sim.requests[r].promotable = True
    instance.num_promotable += 1
    chain.append(instance.promotable, sim.prefill_links, r)


def _remove_promotable(sim: Sim, instance: Instance, r: int) -> None:
    if sim.requests[r].promotable:
        sim.requests[r].promotable = False
        instance.num_promotable -= 1
        chain.remove(instance.promotable, sim.prefill_links, r)
