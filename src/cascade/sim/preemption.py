"""Choosing whom to evict when HBM runs out, and evicting them."""

from cascade.policy import order, restore
from cascade.sim import accounting, events, hbm, queues, residents, restores
from cascade.sim.records import NONE
from cascade.sim.state import LOCAL, PULLING, Instance, Request, Sim
from cascade.traces.tree import BLOCK_TOKENS


def rank(sim: Sim, request: Request, now_s: float) -> tuple[int, float]:
    return order.victim_rank(sim.policy, request, now_s)


def pick_victim(sim: Sim, instance: Instance, spare_decodes: bool, now_s: float) -> int:
    """The resident of greatest rank that has no chunk in this step, or NONE."""
    victim = NONE if spare_decodes else instance.running.last
    r = instance.prefilling.last
    while r != NONE:
        request = sim.requests[r]
        if request.scheduled_tokens == 0 and (
            victim == NONE or rank(sim, request, now_s) > rank(sim, sim.requests[victim], now_s)
        ):
            victim = r
        r = sim.prefill_links[r].previous
    return victim


def preempt(sim: Sim, instance: Instance, r: int, now_s: float) -> None:
    """Send a resident back to its queue. Its full blocks stay cached until something needs the room."""
    request = sim.requests[r]
    accounting.charge_wait(instance, request, now_s)
    if request.generated_tokens:
        instance.decode_preemptions += 1
    else:
        _spill(sim, instance, request, now_s)
    residents.leave(sim, instance, r, instance.async_scheduling)
    instance.preempted = True
    instance.preemptions += 1
    request.preemptions += 1
    request.evicted = True
    request.lost_tokens = max(request.lost_tokens, request.computed_tokens)
    request.ready_s = min(request.ready_s, now_s)
    if request.stage == PULLING:  # what it pulled is lost, so it will compute the prompt here
        request.stage = LOCAL
    request.staged_blocks = 0
    request.staged_at_dispatch = False
    if not request.finishing:  # a token in flight is still delivered
        found = restores.find_prefix(sim, instance, request)
        queues.set_pending(instance, request, queues.known_tokens(request) - found.hbm_blocks * BLOCK_TOKENS)
        queues.enqueue(sim, instance, r)
    if request.logged:
        events.preempted(sim, r, now_s)


def _spill(sim: Sim, instance: Instance, request: Request, now_s: float) -> None:
    blocks = hbm.lookup(sim.hbm, instance, request, False)
    size_bytes = blocks * instance.block_bytes
    path = restores.path_now(instance.dram_link, now_s)
    fits = 0 < blocks <= sim.dram.usage[instance.pool_owner].capacity_blocks
    if fits and restore.spills(sim.policy, queues.budget_s(request, now_s), size_bytes, path):
        restores.write(sim, instance, sim.dram, instance.dram_link, request, blocks, now_s)
        instance.spills += 1
