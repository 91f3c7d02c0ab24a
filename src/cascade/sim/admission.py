"""Dispatching the head of a waiting queue."""

from cascade.policy import own, tiers
from cascade.policy.tiers import TIER_1
from cascade.sim import (
    accounting,
    cpu_caches,
    events,
    handoff,
    hbm,
    kept,
    log,
    preemption,
    queues,
    residents,
    restores,
)
from cascade.sim.kv_size import prefill_bytes
from cascade.sim.records import NONE
from cascade.sim.state import AWAITS_PULL, Instance, Request, Sim


def has_slot(sim: Sim, instance: Instance, tier: int) -> bool:
    free_slots = instance.slots - instance.num_running
    owed_slots = tiers.slots_owed(sim.policy, instance.slots, instance.num_tier2_running)
    if tier == TIER_1:
        return tiers.tier1_may_admit(free_slots, owed_slots, instance.tier2.count)
    if tiers.needs_headroom(sim.policy, owed_slots) and instance.kept.count == 0:
        spare_share = _spare_bytes(sim, instance) / instance.sizes.hbm_bytes
        if not tiers.leaves_headroom(sim.policy, free_slots / instance.slots, spare_share):
            return False
    return tiers.tier2_may_admit(free_slots, owed_slots, instance.tier1.count, instance.tier1_blocked)


def make_room(sim: Sim, instance: Instance, request: Request, now_s: float) -> bool:
    """Whether the whole prompt fits, if need be after evicting prefills that can better afford to wait."""
    while True:
        short = _bytes_short(sim, instance, request)
        if short <= 0:
            return True
        if not (sim.policy.pin_kept and instance.num_running) and kept.release_first(sim, instance):
            continue
        # Only on a first admission, or two prefills could evict each other for ever.
        if request.tier != TIER_1 or request.preemptions or short > _yieldable(sim, instance, request, now_s):
            return False
        preemption.preempt(sim, instance, preemption.pick_victim(sim, instance, True, now_s), now_s)


def dispatch(sim: Sim, instance: Instance, r: int, now_s: float) -> None:
    """Admit a waiting request that fits, or first stage its prefix if NVMe holds some of it."""
    request = sim.requests[r]
    queues.dequeue(sim, instance, r)
    cpu_caches.prefetch_waiting(sim, queues.waiting(instance, request.tier).top)
    planned = restores.plan(sim, instance, request, restores.find_prefix(sim, instance, request), now_s)
    if restores.can_stage(sim, instance, planned) and not request.staged_at_dispatch:
        request.staged_at_dispatch = True
        restores.stage(sim, instance, r, planned, now_s)
        return

    accounting.charge_wait(instance, request, now_s)
    residents.join(sim, instance, r)
    kept.release(sim, instance, r)
    hbm_blocks, tokens, pulls = (
        planned.hbm_blocks,
        restores.prefix_tokens(planned),
        request.stage == AWAITS_PULL,
    )
    if pulls:
        hbm_blocks, tokens = hbm.lookup(sim.hbm, instance, request, False), request.input_tokens - 1
        handoff.pull(sim, instance, r, hbm_blocks, now_s)
    held_bytes = prefill_bytes(instance.sizes, tokens)
    hbm.hold(sim.hbm, instance, request, held_bytes - hbm_blocks * instance.sizes.full_block_bytes)
    if planned.dram_blocks or planned.nvme_blocks:
        restores.load(sim, instance, r, planned, now_s)
    request.evicted = False
    request.computed_tokens = request.reusable_tokens = tokens
    queues.estimate(sim, instance, request)
    queues.set_pending(instance, request, queues.known_tokens(request) - request.computed_tokens)
    if request.preemptions == 0 and not pulls:
        request.cached_tokens = request.computed_tokens
        request.decodes_seen = instance.decoding.count
        request.context_seen_tokens = instance.context_tokens
    if request.logged:
        events.admitted(sim, r, planned.hbm_blocks, now_s)
    if sim.policy.own.on_start:
        own.tell(sim.policy.own, sim.policy.own.on_start, request)
        queues.reorder(sim, instance)


def lack(sim: Sim, instance: Instance, tier: int) -> int:
    """What has kept the head of a tier's queue out of the step that has just been scheduled."""
    head = queues.waiting(instance, tier).top
    if head == NONE:
        return log.NOTHING
    if not has_slot(sim, instance, tier):
        return log.NO_SLOT
    full = instance.tier1_blocked if tier == TIER_1 else _bytes_short(sim, instance, sim.requests[head]) > 0
    return log.NO_HBM if full or instance.preempted else log.NOTHING


def _bytes_short(sim: Sim, instance: Instance, request: Request) -> int:
    pinned_bytes = hbm.lookup(sim.hbm, instance, request, True) * instance.sizes.full_block_bytes
    return _whole_bytes(instance, request) - pinned_bytes - _spare_bytes(sim, instance)


def _spare_bytes(sim: Sim, instance: Instance) -> int:
    """Blocks are taken chunk by chunk, so those that started prefills have yet to take are not spare."""
    size_bytes = instance.free_bytes
    r = instance.prefilling.first
    while r != NONE:
        started = sim.requests[r]
        size_bytes -= _whole_bytes(instance, started) - prefill_bytes(instance.sizes, started.computed_tokens)
        r = sim.prefill_links[r].next
    return size_bytes


def _yieldable(sim: Sim, instance: Instance, request: Request, now_s: float) -> int:
    """At most how many bytes it would free to evict every prefill that ranks above `request` as a victim."""
    size_bytes = 0
    own_rank = preemption.rank(sim, request, now_s)
    r = instance.prefilling.first
    while r != NONE:
        started = sim.requests[r]
        if started.scheduled_tokens == 0 and preemption.rank(sim, started, now_s) > own_rank:
            size_bytes += _whole_bytes(instance, started)
        r = sim.prefill_links[r].next
    return size_bytes


def _whole_bytes(instance: Instance, request: Request) -> int:
    """What the request will hold at the end of its prefill."""
    return prefill_bytes(instance.sizes, queues.known_tokens(request))
