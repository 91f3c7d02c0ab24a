"""The global scheduler, which picks an instance for each request."""

import math
from typing import NamedTuple

from cascade.sim import decode_steps, hbm
from cascade.sim.records import NONE
from cascade.sim.state import Instance, Request, Sim
from cascade.traces.tree import BLOCK_TOKENS


class Choice(NamedTuple):
    cost: float
    instance: int
    hit_blocks: int


def route(sim: Sim, request: Request, now_s: float) -> int:
    """The index of the chosen instance, or NONE if the request is too long for all of them."""
    if sim.router.round_robin:
        return _first_that_fits(sim, request, sim.router.routed)
    if sim.router.random:
        return _first_that_fits(sim, request, request.instance)
    if sim.policy.route_by_load:
        for index in range(len(sim.instances)):
            decode_steps.catch_up(sim, sim.instances[index], now_s)
    while True:
        _, index, hit_blocks = _cheapest(sim, request)
        if hit_blocks == 0:
            return index
        # Skipped steps may have evicted blocks. That can only raise a cost, so only the winner is checked.
        decode_steps.catch_up(sim, sim.instances[index], now_s)
        if hbm.lookup(sim.hbm, sim.instances[index], request, False) >= hit_blocks:
            return index


def _first_that_fits(sim: Sim, request: Request, start: int) -> int:
    for turn in range(start, start + len(sim.instances)):
        if _fits(sim.instances[turn % len(sim.instances)], request):
            return turn % len(sim.instances)
    return NONE


def _cheapest(sim: Sim, request: Request) -> Choice:
    """The first instance with the least cost. Those that hold a node of the prompt are priced first."""
    best = Choice(math.inf, NONE, 0)
    node, end = sim.hbm.nodes[request.node].parent, request.input_tokens // BLOCK_TOKENS
    while node != NONE and sim.router.fewest_requests <= _most_requests(sim, request, end, best):
        end -= sim.hbm.nodes[node].blocks
        e = sim.hbm.nodes[node].first_holder
        while e != NONE:
            entry = sim.hbm.entries[e]
            if entry.cached_blocks:
                best = _better(sim, request, entry.instance, end + entry.cached_blocks, best)
            e = entry.next_holder
        node = sim.hbm.nodes[node].parent

    # A hit can only lower a cost, so it does no harm to price the holders again as if they had none.
    most, fewest = _most_requests(sim, request, 0, best), NONE
    if sim.router.fewest_requests <= most:
        for index in range(len(sim.instances)):
            if sim.instances[index].num_requests <= most:
                fewest = min(fewest, sim.instances[index].num_requests)
                best = _better(sim, request, index, 0, best)
                if best.instance == index:
                    most = _most_requests(sim, request, 0, best)
        sim.router.fewest_requests = min(fewest, most + 1)
    return best


def _most_requests(sim: Sim, request: Request, hit_blocks: int, best: Choice) -> int:
    """An instance with this hit and more requests than this must cost more than `best`."""
    if sim.router.prefill_load or sim.policy.route_by_load:
        return NONE
    return int(min(best.cost / new_tokens(request, hit_blocks), NONE)) - 1


def _better(sim: Sim, request: Request, index: int, hit_blocks: int, best: Choice) -> Choice:
    cost = _cost(sim, sim.instances[index], request, hit_blocks)
    wins = cost < best.cost or (
        cost == best.cost < math.inf and _turn(sim, index) < _turn(sim, best.instance)
    )
    return Choice(cost, index, hit_blocks) if wins else best


def _turn(sim: Sim, index: int) -> int:
    return (index - sim.router.ties_in_turn * sim.router.routed) % len(sim.instances)


def _fits(instance: Instance, request: Request) -> bool:
    return request.input_tokens + request.output_tokens <= instance.longest_tokens


def new_tokens(request: Request, hit_blocks: int) -> int:
    """One token is always computed."""
    return request.input_tokens - min(hit_blocks, (request.input_tokens - 1) // BLOCK_TOKENS) * BLOCK_TOKENS


def _cost(sim: Sim, instance: Instance, request: Request, hit_blocks: int) -> float:
    if not _fits(instance, request):
        return math.inf
    tokens = instance.pending_tokens + new_tokens(request, hit_blocks)
    if sim.router.prefill_load:
        return float(tokens)
    if not sim.policy.route_by_load:
        return float(tokens) * (instance.num_requests + 1)
    # Near capacity a request waits for a slot or for HBM, whichever is scarcer, far longer than for compute.
    size_bytes = hbm.held_bytes(instance) + tokens / BLOCK_TOKENS * instance.block_bytes
    load = max((instance.num_requests + 1) / instance.slots, size_bytes / instance.sizes.hbm_bytes)
    return (tokens + instance.token_budget) * load * load
