"""Writes the event log. The engine calls these only for the requests and instances that are logged."""

from cascade.sim import hbm, log, pools
from cascade.sim.log import Event
from cascade.sim.state import Instance, Request, Sim
from cascade.traces.tree import BLOCK_TOKENS


def write(sim: Sim, kind: int, r: int, now_s: float) -> Event:
    """Add an event with the fields that every kind has, and return it for the caller to set the others."""
    request, event = sim.requests[r], sim.log.events[sim.log.filled.events]
    sim.log.filled.events += 1
    event.time_s = event.start_s = event.end_s = now_s
    event.latest_start_s = request.latest_start_s
    event.kind = kind
    event.request = r
    event.instance = request.instance
    event.tier = request.tier
    event.generated_tokens = request.generated_tokens
    event.tokens = event.hbm_tokens = event.dram_tokens = event.nvme_tokens = event.other_requests = 0
    event.restored_tokens = event.unrestored_tokens = 0
    return event


def arrived(sim: Sim, instance: Instance, r: int, found: tuple[int, int, int], now_s: float) -> None:
    """Log an arrival, with the tokens found in each tier and the number of other requests at the instance."""
    event = write(sim, log.ARRIVED, r, now_s)
    event.hbm_tokens = found[0] * BLOCK_TOKENS
    event.dram_tokens = found[1] * BLOCK_TOKENS
    event.nvme_tokens = found[2] * BLOCK_TOKENS
    event.other_requests = instance.num_requests - 1


def span(sim: Sim, kind: int, r: int, tokens: int, start_s: float, end_s: float, now_s: float) -> None:
    """Log a transfer or a chunk of prefill, with its tokens and the times between which it will run."""
    event = write(sim, kind, r, now_s)
    event.tokens = tokens
    event.start_s = start_s
    event.end_s = end_s


def admitted(sim: Sim, r: int, hbm_blocks: int, now_s: float) -> None:
    """Log an admission, with the tokens to reuse in HBM, to restore by `end_s`, and to compute."""
    request, event = sim.requests[r], write(sim, log.ADMITTED, r, now_s)
    event.hbm_tokens = hbm_blocks * BLOCK_TOKENS
    event.restored_tokens = request.computed_tokens - event.hbm_tokens
    event.tokens = request.pending_tokens
    pooled_tokens = _pooled_tokens(sim, request) - request.computed_tokens
    # The block of the last token is never restored.
    event.unrestored_tokens = max(min(pooled_tokens, event.tokens - 1), 0) // BLOCK_TOKENS * BLOCK_TOKENS
    event.end_s = max(request.ready_s, now_s)


def preempted(sim: Sim, r: int, now_s: float) -> None:
    """Log a preemption, with the tokens that had been computed and those of the prompt that DRAM holds."""
    request, event = sim.requests[r], write(sim, log.PREEMPTED, r, now_s)
    event.tokens = request.lost_tokens
    event.dram_tokens = (
        pools.lookup(sim.dram, _pool_owner(sim, request), sim.hbm.nodes, request) * BLOCK_TOKENS
    )


def step(sim: Sim, instance: Instance, lacks: tuple[int, int], now_s: float, end_s: float) -> None:
    if end_s >= sim.log.from_s:
        row = sim.log.steps[sim.log.filled.steps]
        sim.log.filled.steps += 1
        row.planned_s = now_s
        row.start_s = instance.step_start_s
        row.compute_start_s = instance.compute_start_s
        row.end_s = end_s
        row.context_tokens = instance.context_tokens
        row.hbm_held = hbm.held_bytes(instance) / instance.sizes.hbm_bytes
        row.instance = instance.index
        row.decodes = instance.decoding.count
        row.prefill_tokens = instance.prefill_tokens
        row.waiting = instance.num_requests - instance.num_running
        row.running = instance.num_running
        row.tier1_lacks, row.tier2_lacks = lacks
        load(sim, instance, now_s)


def load(sim: Sim, instance: Instance, now_s: float) -> None:
    if len(sim.log.loads):
        row = sim.log.loads[sim.log.filled.loads]
        sim.log.filled.loads += 1
        row.time_s = now_s
        row.instance = instance.index
        row.tier1 = instance.tier1.count
        row.tier2 = instance.tier2.count
        row.staging = instance.staging.count
        row.running = instance.num_running
        row.hbm_held = hbm.held_bytes(instance) / instance.sizes.hbm_bytes
        row.hbm_cached = (
            instance.evictable_blocks * instance.sizes.cached_block_bytes / instance.sizes.hbm_bytes
        )


def _pooled_tokens(sim: Sim, request: Request) -> int:
    owner, nodes = _pool_owner(sim, request), sim.hbm.nodes
    return (
        max(pools.lookup(sim.dram, owner, nodes, request), pools.lookup(sim.nvme, owner, nodes, request))
        * BLOCK_TOKENS
    )


def _pool_owner(sim: Sim, request: Request) -> int:
    return sim.instances[request.instance].pool_owner
