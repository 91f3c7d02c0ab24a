"""What the router sees of the instances, which may be stale or approximate."""

import math

from cascade.policy import routing
from cascade.sim import decode_steps, hbm, pools
from cascade.sim.records import NONE
from cascade.sim.state import APPROXIMATE, EXACT, Instance, Request, Sim
from cascade.traces.tree import BLOCK_TOKENS


def refresh(sim: Sim, now_s: float) -> None:
    """Before an event at `now_s`, read the loads as they stood at the last multiple of the delay."""
    router = sim.router
    if not router.signal_delay_s or now_s == math.inf:
        return
    readings = math.floor(now_s / router.signal_delay_s)
    if readings > router.readings:
        router.readings = readings
        read_loads(sim, min(readings * router.signal_delay_s, now_s))


def read_loads(sim: Sim, now_s: float) -> None:
    for index in range(len(sim.instances)):
        instance, candidate = sim.instances[index], sim.candidates[index]
        decode_steps.catch_up(sim, instance, now_s)
        candidate.requests = instance.num_requests
        candidate.waiting = instance.tier1.count + instance.tier2.count + instance.staging.count
        candidate.kv_usage = hbm.held_bytes(instance) / instance.sizes.hbm_bytes
        as_routed = routing.reads_active_tokens(sim.router.rule)
        candidate.pending_tokens = instance.routed_tokens if as_routed else instance.pending_tokens
        candidate.active_tokens = instance.active_tokens


def read_prefixes(sim: Sim, request: Request, now_s: float) -> None:
    """How much of the prompt each instance seems to hold."""
    nodes = sim.hbm.nodes
    for index in range(len(sim.instances)):
        blocks = 0
        if sim.router.prefix_index == APPROXIMATE:
            blocks = pools.lookup(sim.placements, index, nodes, request)
        elif sim.router.prefix_index == EXACT:  # skipped steps may have evicted blocks
            decode_steps.catch_up(sim, sim.instances[index], now_s)
        sim.candidates[index].hbm_tokens = reusable_tokens(request, blocks)
        if routing.reads_active_tokens(sim.router.rule):
            sim.candidates[index].shared_tokens = BLOCK_TOKENS * pools.lookup(
                sim.active, index, nodes, request
            )
    if sim.router.prefix_index == EXACT:
        _read_holders(sim, request)
        if routing.reads_active_tokens(sim.router.rule):
            _read_pools(sim, request)


def note_placement(sim: Sim, request: Request, index: int) -> None:
    if sim.router.prefix_index == APPROXIMATE:
        pools.store(sim.placements, index, sim.hbm.nodes, request, request.path_blocks)


def count(sim: Sim, instance: Instance, request: Request, change: int) -> None:
    """Count a request into an instance's load, or with -1 out of it."""
    instance.num_requests += change
    if routing.reads_active_tokens(sim.router.rule):
        shared_blocks = pools.hold(sim.active, instance.index, sim.hbm.nodes, request, change)
        instance.active_tokens += change * (request.input_tokens - shared_blocks * BLOCK_TOKENS)


def start_prefill(sim: Sim, request: Request) -> None:
    request.routed_tokens = request.input_tokens - sim.candidates[request.instance].hbm_tokens
    sim.instances[request.instance].routed_tokens += request.routed_tokens


def end_prefill(instance: Instance, request: Request) -> None:
    instance.routed_tokens -= request.routed_tokens
    request.routed_tokens = 0


def reusable_tokens(request: Request, hit_blocks: int) -> int:
    """One token is always computed."""
    return min(hit_blocks, (request.input_tokens - 1) // BLOCK_TOKENS) * BLOCK_TOKENS


def _read_holders(sim: Sim, request: Request) -> None:
    node, start = sim.hbm.nodes[request.node].parent, request.path_blocks
    while node != NONE:
        start -= sim.hbm.nodes[node].blocks
        e = sim.hbm.nodes[node].first_holder
        while e != NONE:
            entry = sim.hbm.entries[e]
            candidate = sim.candidates[entry.instance]
            if entry.cached_blocks and not candidate.hbm_tokens:
                candidate.hbm_tokens = reusable_tokens(request, start + entry.cached_blocks)
            e = entry.next_holder
        node = sim.hbm.nodes[node].parent


def _read_pools(sim: Sim, request: Request) -> None:
    for index in range(len(sim.instances)):
        candidate, owner = sim.candidates[index], sim.instances[index].pool_owner
        in_dram = reusable_tokens(request, pools.lookup(sim.dram, owner, sim.hbm.nodes, request))
        in_nvme = reusable_tokens(request, pools.lookup(sim.nvme, owner, sim.hbm.nodes, request))
        candidate.dram_tokens = max(in_dram - candidate.hbm_tokens, 0)
        candidate.nvme_tokens = max(in_nvme - candidate.hbm_tokens - candidate.dram_tokens, 0)
