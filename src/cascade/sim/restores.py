"""Finding a request's prefix in the three tiers, and moving it towards HBM over the instance's links."""

from typing import NamedTuple

from cascade.policy import restore
from cascade.sim import accounting, hbm, pools, queues
from cascade.sim.containers import heap
from cascade.sim.jit import inline, jit
from cascade.sim.records import NONE
from cascade.sim.state import Instance, Link, Request, Sim
from cascade.traces.tree import BLOCK_TOKENS


class Prefix(NamedTuple):
    """Consecutive blocks at the start of a request, by the fastest tier that holds them."""

    hbm_blocks: int
    dram_blocks: int
    nvme_blocks: int


@jit
def prefix_tokens(prefix: Prefix) -> int:
    return (prefix.hbm_blocks + prefix.dram_blocks + prefix.nvme_blocks) * BLOCK_TOKENS


@jit
def find_prefix(sim: Sim, instance: Instance, request: Request) -> Prefix:
    """Look the request up, and estimate it as if all that is found were free."""
    limit = (queues.known_tokens(request) - 1) // BLOCK_TOKENS  # one token is always computed
    hbm_end = min(hbm.lookup(sim.hbm, instance, request)[0], limit)
    dram_end = max(min(pools.lookup(sim.dram, sim.hbm.path, request), limit), hbm_end)
    nvme_end = max(min(pools.lookup(sim.nvme, sim.hbm.path, request), limit), dram_end)
    request.reusable_tokens = nvme_end * BLOCK_TOKENS
    queues.estimate(sim, instance, request)
    return Prefix(hbm_end, dram_end - hbm_end, nvme_end - dram_end)


@jit
def path_now(link: Link, now_s: float) -> restore.Path:
    return restore.Path(max(link.free_s - now_s, 0.0) + link.latency_s, link.s_per_byte)


@inline
def plan(sim: Sim, instance: Instance, request: Request, found: Prefix, now_s: float) -> Prefix:
    """The part of `found` that the policy will use."""
    dram_blocks, nvme_blocks = restore.plan_restore(
        restore.restore_budget_s(sim.policy, request, now_s),
        sim.settings.block_bytes,
        found.dram_blocks,
        found.nvme_blocks,
        path_now(instance.dram_link, now_s),
        path_now(instance.nvme_link, now_s),
    )
    # Eq. 7 charged both hops when staging began, so the last hop is not put to it again.
    paid_blocks = min(request.staged_blocks - found.hbm_blocks, found.dram_blocks)
    return Prefix(found.hbm_blocks, max(dram_blocks, paid_blocks), nvme_blocks)


@inline
def can_stage(sim: Sim, planned: Prefix) -> bool:
    fits = prefix_tokens(planned) // BLOCK_TOKENS <= sim.dram.usage.capacity_blocks
    return sim.policy.background_restore and planned.nvme_blocks > 0 and fits


@jit
def stage(sim: Sim, instance: Instance, r: int, planned: Prefix, now_s: float) -> None:
    """Start the hop from NVMe to DRAM. Until it lands, the request takes no HBM and is in no queue."""
    request = sim.requests[r]
    accounting.charge_wait(instance, request, now_s)
    pools.store(sim.nvme, sim.hbm.path, request, 0)
    request.ready_s = _transfer(instance.nvme_link, planned.nvme_blocks * sim.settings.block_bytes, now_s)
    request.reusable_tokens = prefix_tokens(planned)
    request.staged_blocks = request.reusable_tokens // BLOCK_TOKENS
    request.nvme_tokens += planned.nvme_blocks * BLOCK_TOKENS
    heap.push(instance.staging, sim.heap_nodes, r, request.ready_s)


@inline
def land_staged(sim: Sim, instance: Instance, now_s: float) -> None:
    while instance.staging.top != NONE and sim.requests[instance.staging.top].ready_s <= now_s:
        r = instance.staging.top
        request = sim.requests[r]
        heap.remove(instance.staging, sim.heap_nodes, r)
        pools.store(sim.dram, sim.hbm.path, request, request.staged_blocks)
        queues.estimate(sim, instance, request)
        queues.enqueue(sim, instance, r)


@jit
def load(sim: Sim, instance: Instance, request: Request, planned: Prefix, now_s: float) -> None:
    """Bring the planned blocks into HBM, in the background or by stalling the step."""
    blocks = planned.dram_blocks + planned.nvme_blocks
    hbm.allocate(sim.hbm, instance, blocks)
    request.private_blocks = blocks
    request.restored_tokens += blocks * BLOCK_TOKENS
    request.nvme_tokens += planned.nvme_blocks * BLOCK_TOKENS
    pools.store(sim.dram, sim.hbm.path, request, 0)
    in_dram_s = now_s
    if planned.nvme_blocks:
        pools.store(sim.nvme, sim.hbm.path, request, 0)
        in_dram_s = _transfer(instance.nvme_link, planned.nvme_blocks * sim.settings.block_bytes, now_s)
    in_hbm_s = _transfer(instance.dram_link, blocks * sim.settings.block_bytes, in_dram_s)
    if sim.policy.background_restore:
        request.ready_s = in_hbm_s
    else:
        instance.stalled_s += in_hbm_s - instance.compute_start_s
        instance.compute_start_s = in_hbm_s


@inline
def write_through(sim: Sim, request: Request) -> None:
    """Copy a finished prompt to both pools. Writes go the other way along the links, and cost nothing."""
    blocks = request.input_tokens // BLOCK_TOKENS
    pools.store(sim.dram, sim.hbm.path, request, blocks)
    pools.store(sim.nvme, sim.hbm.path, request, blocks)


@jit
def _transfer(link: Link, size_bytes: float, now_s: float) -> float:
    """Queue a transfer on a link, and return when it ends."""
    link.free_s = now_s + restore.transfer_s(path_now(link, now_s), size_bytes)
    return link.free_s
