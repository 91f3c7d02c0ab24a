"""The global scheduler, which is the same for every policy."""

import math

from cascade.sim.jit import inline
from cascade.sim.records import NONE
from cascade.sim.state import Sim
from cascade.traces.tree import BLOCK_TOKENS


@inline
def route(sim: Sim, r: int) -> int:
    """The first instance with the least (pending + uncached tokens) × (requests on it + 1)."""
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
        cost = float(tokens) * (instance.num_requests + 1)
        if sim.policy.route_by_load:
            k = sim.settings
            uncached = request.input_tokens - hit_blocks * BLOCK_TOKENS
            used = k.hbm_blocks - instance.empty_blocks - instance.evictable_blocks + (instance.pending_tokens + uncached) / BLOCK_TOKENS
            a, b = (instance.num_requests + 1) / k.slots, k.rh * used / k.hbm_blocks
            load = max(a, b) if k.rmode == 0 else a + b if k.rmode == 1 else b
            cost = (k.rc + k.rw * instance.pending_tokens + uncached) * load**k.rp
        if cost < least_cost:
            best, least_cost = i, cost
    return best
