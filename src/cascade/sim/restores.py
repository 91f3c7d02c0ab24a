"""Finding a request's prefix in the three tiers, and moving it towards HBM over the instance's links."""

from typing import NamedTuple

from cascade.policy import restore
from cascade.sim import accounting, events, hbm, log, pools, queues
from cascade.sim.containers import heap
from cascade.sim.records import NONE
from cascade.sim.state import AWAITS_PULL, Instance, Link, Pool, Request, Sim
from cascade.traces.tree import BLOCK_TOKENS


class Prefix(NamedTuple):
    """Consecutive blocks at the start of a request, by the fastest tier that holds them."""

    hbm_blocks: int
    dram_blocks: int
    nvme_blocks: int


def prefix_tokens(prefix: Prefix) -> int:
    return (prefix.hbm_blocks + prefix.dram_blocks + prefix.nvme_blocks) * BLOCK_TOKENS


def find_prefix(sim: Sim, instance: Instance, request: Request) -> Prefix:
    """Look the request up, and estimate it as if all that is found were free."""
    limit = (queues.known_tokens(request) - 1) // BLOCK_TOKENS  # one token is always computed
    hbm_end = min(hbm.lookup(sim.hbm, instance, request, False), limit)
    if request.stage == AWAITS_PULL:  # its prefiller has all the rest
        dram_end = nvme_end = hbm_end
        request.reusable_tokens = request.input_tokens - 1
    else:
        owner, nodes = instance.pool_owner, sim.hbm.nodes
        dram_end = max(min(pools.lookup(sim.dram, owner, nodes, request), limit), hbm_end)
        nvme_end = max(min(pools.lookup(sim.nvme, owner, nodes, request), limit), dram_end)
        request.reusable_tokens = nvme_end * BLOCK_TOKENS
    queues.estimate(sim, instance, request)
    return Prefix(hbm_end, dram_end - hbm_end, nvme_end - dram_end)


def path_now(link: Link, now_s: float) -> restore.Path:
    """The link as a transfer would find it now, with the wait behind earlier transfers."""
    return restore.Path(max(link.free_s - now_s, 0.0) + link.latency_s, link.s_per_byte)


def plan(sim: Sim, instance: Instance, request: Request, found: Prefix, now_s: float) -> Prefix:
    """The part of `found` that the policy will use."""
    dram_blocks, nvme_blocks = restore.plan_restore(
        restore.restore_budget_s(sim.policy, request, now_s),
        instance.block_bytes,
        found.dram_blocks,
        found.nvme_blocks,
        path_now(instance.dram_link, now_s),
        path_now(instance.nvme_link, now_s),
    )
    # Eq. 7 charged both hops when staging began, so the last hop is not put to it again.
    paid_blocks = min(request.staged_blocks - found.hbm_blocks, found.dram_blocks)
    return Prefix(found.hbm_blocks, max(dram_blocks, paid_blocks), nvme_blocks)


def can_stage(sim: Sim, instance: Instance, planned: Prefix) -> bool:
    fits = prefix_tokens(planned) // BLOCK_TOKENS <= sim.dram.usage[instance.pool_owner].capacity_blocks
    return sim.policy.background_restore and planned.nvme_blocks > 0 and fits


def stage(sim: Sim, instance: Instance, r: int, planned: Prefix, now_s: float) -> None:
    """Start the hop from NVMe to DRAM. Until it lands, the request takes no HBM and is in no queue."""
    request = sim.requests[r]
    accounting.charge_wait(instance, request, now_s)
    pools.store(sim.nvme, instance.pool_owner, sim.hbm.nodes, request, 0)
    request.ready_s = _transfer(sim, log.NVME_READ, r, planned.nvme_blocks, now_s, now_s)
    request.reusable_tokens = prefix_tokens(planned)
    request.staged_blocks = request.reusable_tokens // BLOCK_TOKENS
    request.nvme_tokens += planned.nvme_blocks * BLOCK_TOKENS
    heap.push(instance.staging, sim.requests, r, request.ready_s)
    if request.logged:
        events.span(sim, log.STAGED, r, planned.nvme_blocks * BLOCK_TOKENS, now_s, request.ready_s, now_s)


def land_staged(sim: Sim, instance: Instance, now_s: float) -> None:
    while instance.staging.top != NONE and sim.requests[instance.staging.top].ready_s <= now_s:
        r = instance.staging.top
        request = sim.requests[r]
        heap.remove(instance.staging, sim.requests, r)
        pools.store(sim.dram, instance.pool_owner, sim.hbm.nodes, request, request.staged_blocks)
        queues.estimate(sim, instance, request)
        queues.enqueue(sim, instance, r)


def load(sim: Sim, instance: Instance, r: int, planned: Prefix, now_s: float) -> None:
    """Move the planned blocks to their room in HBM, in the background or by stalling the step."""
    request, blocks = sim.requests[r], planned.dram_blocks + planned.nvme_blocks
    request.restored_tokens += blocks * BLOCK_TOKENS
    request.nvme_tokens += planned.nvme_blocks * BLOCK_TOKENS
    pools.store(sim.dram, instance.pool_owner, sim.hbm.nodes, request, 0)
    in_dram_s = from_s = now_s if sim.policy.background_restore else instance.step_start_s
    if planned.nvme_blocks:
        pools.store(sim.nvme, instance.pool_owner, sim.hbm.nodes, request, 0)
        in_dram_s = _transfer(sim, log.NVME_READ, r, planned.nvme_blocks, from_s, now_s)
    in_hbm_s = _transfer(sim, log.DRAM_READ, r, blocks, in_dram_s, now_s)
    if sim.policy.background_restore:
        request.ready_s = in_hbm_s
    else:
        instance.stalled_s += in_hbm_s - instance.compute_start_s
        instance.compute_start_s = in_hbm_s


def write_through(sim: Sim, instance: Instance, request: Request, now_s: float) -> None:
    """Copy a finished prompt to both pools, or a reply that a later turn will use."""
    write(sim, instance, sim.dram, instance.dram_link, request, request.path_blocks, now_s)
    write(sim, instance, sim.nvme, instance.nvme_link, request, request.path_blocks, now_s)


def write(
    sim: Sim, instance: Instance, pool: Pool, link: Link, request: Request, blocks: int, now_s: float
) -> None:
    """Store a request's first blocks. With timed writes the new ones take the link, and later reads wait."""
    added = pools.store(pool, instance.pool_owner, sim.hbm.nodes, request, blocks)
    if instance.timed_writes and added:
        link.free_s = now_s + restore.transfer_s(path_now(link, now_s), added * instance.block_bytes)


def _transfer(sim: Sim, read: int, r: int, blocks: int, from_s: float, now_s: float) -> float:
    """Queue a read on its link, to start at `from_s` or as soon after as it can, and return when it ends."""
    instance = sim.instances[sim.requests[r].instance]
    link = instance.nvme_link if read == log.NVME_READ else instance.dram_link
    start_s = max(link.free_s, from_s)
    link.free_s = from_s + restore.transfer_s(path_now(link, from_s), blocks * instance.block_bytes)
    if sim.requests[r].logged:
        events.span(sim, read, r, blocks * BLOCK_TOKENS, start_s, link.free_s, now_s)
    return link.free_s
