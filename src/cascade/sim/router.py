"""The global scheduler."""

import math

from cascade.sim import hbm
from cascade.sim.jit import inline
from cascade.sim.records import NONE
from cascade.sim.state import Instance, Sim
from cascade.traces.tree import BLOCK_TOKENS


@inline
def route(sim: Sim, r: int) -> int:
    """The first instance with the least cost."""
    if sim.settings.round_robin:
        return r % len(sim.instances)
    request = sim.requests[r]
    for row in range(request.path_start, request.path_end - 1):
        e = sim.hbm.first_holder[sim.hbm.path[row].node]
        while e != NONE:
            entry = sim.hbm.entries[e]
            sim.instances[entry.instance].hit_blocks += entry.cached_blocks
            e = entry.next_holder

    best, least_cost = 0, math.inf
    for i in range(len(sim.instances)):
        instance = sim.instances[i]
        hit_blocks = min(instance.hit_blocks, (request.input_tokens - 1) // BLOCK_TOKENS)
        instance.hit_blocks = 0
        tokens = instance.pending_tokens + request.input_tokens - hit_blocks * BLOCK_TOKENS
        cost = _cost(sim, instance, tokens)
        if cost < least_cost:
            best, least_cost = i, cost
    return best


@inline
def _cost(sim: Sim, instance: Instance, tokens: int) -> float:
    """`tokens` are those still to compute there, this request's included."""
    if not sim.policy.route_by_load:
        return float(tokens) * (instance.num_requests + 1)
    # Near capacity a request waits for a slot or for HBM, whichever is scarcer, far longer than for compute.
    settings = sim.settings
    blocks = settings.hbm_blocks - hbm.free_blocks(instance) + tokens / BLOCK_TOKENS
    load = max((instance.num_requests + 1) / settings.slots, blocks / settings.hbm_blocks)
    return (tokens + settings.token_budget) * load * load
