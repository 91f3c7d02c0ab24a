"""An instance's two waiting queues, and the budgets that move requests between them."""

from cascade.policy import budget, order, tiers
from cascade.policy.tiers import TIER_1, TIER_2
from cascade.sim.containers import chain, heap
from cascade.sim.containers.heap import Heap
from cascade.sim.jit import inline, jit
from cascade.sim.records import NONE
from cascade.sim.state import Instance, Request, Sim


@jit
def known_tokens(request: Request) -> int:
    """What a prefill must cover: the prompt and, after a preemption, the tokens generated so far."""
    return request.input_tokens + request.generated_tokens


@jit
def budget_s(request: Request, now_s: float) -> float:
    return budget.remaining_budget_s(request.latest_start_s, now_s)


@inline
def estimate(sim: Sim, instance: Instance, request: Request) -> None:
    """Price the compute that remains past the request's reusable prefix, at the instance's present load."""
    estimate_s = budget.latency_s(
        sim.estimator,
        known_tokens(request) - request.reusable_tokens,
        request.reusable_tokens,
        instance.decoding.count,
        instance.context_tokens,
    )
    request.latest_start_s = budget.latest_start_s(request.deadline_s, estimate_s * request.estimate_factor)


@jit
def set_pending(instance: Instance, request: Request, tokens: int) -> None:
    instance.pending_tokens += tokens - request.pending_tokens
    request.pending_tokens = tokens


@jit
def waiting(instance: Instance, tier: int) -> Heap:
    return instance.tier1 if tier == TIER_1 else instance.tier2


@jit
def enqueue(sim: Sim, instance: Instance, r: int) -> None:
    request = sim.requests[r]
    heap.push(waiting(instance, request.tier), sim.heap_nodes, r, order.order_key(sim.policy, request))
    if request.tier == TIER_2 and sim.policy.promote and request.generated_tokens == 0:
        request.hopeful = True
        chain.append(instance.hopeful, sim.watched_links, r)


@inline
def dequeue(sim: Sim, instance: Instance, r: int) -> None:
    heap.remove(waiting(instance, sim.requests[r].tier), sim.heap_nodes, r)
    _end_hope(sim, instance, r)


@jit
def set_tier(instance: Instance, request: Request, tier: int) -> None:
    if tier > request.tier:
        instance.demotions += 1
    elif tier < request.tier:
        instance.promotions += 1
    request.tier = tier


@inline
def demote_expired(sim: Sim, instance: Instance, now_s: float) -> None:
    """Demote from the head of Tier 1, so that no request is dispatched from it with its budget spent."""
    while (
        instance.tier1.top != NONE
        and tiers.next_tier(sim.policy, sim.requests[instance.tier1.top], now_s) == TIER_2
    ):
        _move(sim, instance, instance.tier1.top, TIER_2)


@inline
def review_budgets(sim: Sim, instance: Instance, now_s: float) -> None:
    """Before a step, re-estimate the started prefills and the hopeful, and move those that are due."""
    r = instance.prefilling.first
    while r != NONE:
        request = sim.requests[r]
        request.reusable_tokens = request.computed_tokens
        estimate(sim, instance, request)
        tier = tiers.next_tier(sim.policy, request, now_s)
        instance.num_tier2_running += tier - request.tier
        set_tier(instance, request, tier)
        r = sim.watched_links[r].next

    demote_expired(sim, instance, now_s)

    r = instance.hopeful.first
    while r != NONE:
        request = sim.requests[r]
        if request.deadline_s <= now_s:
            _end_hope(sim, instance, r)
        else:
            estimate(sim, instance, request)
            if tiers.next_tier(sim.policy, request, now_s) == TIER_1:
                _move(sim, instance, r, TIER_1)
        r = sim.watched_links[r].next


@jit
def _move(sim: Sim, instance: Instance, r: int, tier: int) -> None:
    dequeue(sim, instance, r)
    set_tier(instance, sim.requests[r], tier)
    enqueue(sim, instance, r)


@inline
def _end_hope(sim: Sim, instance: Instance, r: int) -> None:
    if sim.requests[r].hopeful:
        sim.requests[r].hopeful = False
        chain.remove(instance.hopeful, sim.watched_links, r)
