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
        if hbm.lookup(sim.hbm, sim.instances[index], request, False) == hit_blocks:
            return index


def _next_in_turn(sim: Sim, request: Request) -> int:
    for turn in range(sim.arrivals.arrived, sim.arrivals.arrived + len(sim.instances)):
        if _fits(sim.instances[turn % len(sim.instances)], request):
            return turn % len(sim.instances)
    return NONE


def _cheapest(sim: Sim, request: Request) -> tuple[int, int]:
    """The first instance with the least cost, and how many of the prompt's blocks it has cached."""
    hbm.count_hits(sim.hbm, sim.instances, request)
    best, best_hit_blocks, least_cost = NONE, 0, math.inf
    most_blocks = (request.input_tokens - 1) // BLOCK_TOKENS  # one token is always computed
    for index in range(len(sim.instances)):
        instance = sim.instances[index]
        hit_blocks, instance.hit_blocks = instance.hit_blocks, 0
        tokens = instance.pending_tokens + request.input_tokens - min(hit_blocks, most_blocks) * BLOCK_TOKENS
        cost = _cost(sim, instance, tokens)
        if cost < least_cost and _fits(instance, request):
            best, best_hit_blocks, least_cost = index, hit_blocks, cost
    return best, best_hit_blocks


def _fits(instance: Instance, request: Request) -> bool:
    return request.input_tokens + request.output_tokens <= instance.longest_tokens


def _cost(sim: Sim, instance: Instance, tokens: int) -> float:
    """`tokens` are those still to compute there, this request's included."""
    if not sim.policy.route_by_load:
        return float(tokens) * (instance.num_requests + 1)
    # Near capacity a request waits for a slot or for HBM, whichever is scarcer, far longer than for compute.
    blocks = instance.hbm_blocks - hbm.free_blocks(instance) + tokens / BLOCK_TOKENS
    load = max((instance.num_requests + 1) / instance.slots, blocks / instance.hbm_blocks)
    return (tokens + instance.token_budget) * load * load
