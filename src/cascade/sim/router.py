"""The global scheduler, which picks an instance for each request."""

import math

from cascade.sim import decode_steps, hbm
from cascade.sim.records import NONE
from cascade.sim.state import Instance, Request, Sim
from cascade.traces.tree import BLOCK_TOKENS


def route(sim: Sim, request: Request, now_s: float) -> int:
    """The index of the chosen instance, or NONE if the request is too long for all of them."""
    if sim.round_robin:
        return _next_in_turn(sim, request)
    if sim.policy.route_by_load:
        for index in range(len(sim.instances)):
            decode_steps.catch_up(sim, sim.instances[index], now_s)
    while True:
        index, hit_blocks = _cheapest(sim, request)
        if hit_blocks == 0:
            return index
        # Skipped steps may have evicted blocks. That can only raise a cost, so only the winner is checked.
        decode_steps.catch_up(sim, sim.instances[index], now_s)
        if hbm.lookup(sim.hbm, sim.instances[index], request, False) >= hit_blocks:
            return index


def _next_in_turn(sim: Sim, request: Request) -> int:
    for turn in range(sim.arrivals.arrived, sim.arrivals.arrived + len(sim.instances)):
        if _fits(sim.instances[turn % len(sim.instances)], request):
            return turn % len(sim.instances)
    return NONE


def _cheapest(sim: Sim, request: Request) -> tuple[int, int]:
    """The first instance with the least cost, and how many of the prompt's blocks it has cached."""
    best, best_hit_blocks, least_cost, fewest_requests = NONE, 0, math.inf, NONE
    for index in range(len(sim.instances)):
        cost = _cost(sim, sim.instances[index], request, 0)
        fewest_requests = min(fewest_requests, sim.instances[index].num_requests)
        if cost < least_cost:
            best, least_cost = index, cost

    # A hit can only lower a cost, so those that hold a node of the prompt are priced again, longest hits first.
    node, end = sim.hbm.nodes[request.node].parent, request.input_tokens // BLOCK_TOKENS
    while node != NONE:
        if not sim.policy.route_by_load and _new_tokens(request, end) * (fewest_requests + 1.0) > least_cost:
            break  # no hit this short can win
        end -= sim.hbm.nodes[node].blocks
        e = sim.hbm.nodes[node].first_holder
        while e != NONE:
            entry = sim.hbm.entries[e]
            if entry.cached_blocks:
                cost = _cost(sim, sim.instances[entry.instance], request, end + entry.cached_blocks)
                if cost < least_cost or (cost == least_cost < math.inf and entry.instance < best):
                    best, best_hit_blocks, least_cost = entry.instance, end + entry.cached_blocks, cost
            e = entry.next_holder
        node = sim.hbm.nodes[node].parent
    return best, best_hit_blocks


def _fits(instance: Instance, request: Request) -> bool:
    return request.input_tokens + request.output_tokens <= instance.longest_tokens


def _new_tokens(request: Request, hit_blocks: int) -> int:
    """One token is always computed."""
    return request.input_tokens - min(hit_blocks, (request.input_tokens - 1) // BLOCK_TOKENS) * BLOCK_TOKENS


def _cost(sim: Sim, instance: Instance, request: Request, hit_blocks: int) -> float:
    if not _fits(instance, request):
        return math.inf
    tokens = instance.pending_tokens + _new_tokens(request, hit_blocks)
    if not sim.policy.route_by_load:
        return float(tokens) * (instance.num_requests + 1)
    # Near capacity a request waits for a slot or for HBM, whichever is scarcer, far longer than for compute.
    blocks = instance.hbm_blocks - hbm.free_blocks(instance) + tokens / BLOCK_TOKENS
    load = max((instance.num_requests + 1) / instance.slots, blocks / instance.hbm_blocks)
    return (tokens + instance.token_budget) * load * load
