"""The global scheduler, which picks a request's instance by a rule of `cascade.policy.routing`."""

import math
from typing import NamedTuple

from cascade.policy import own, routing
from cascade.sim import decode_steps, hbm, signals
from cascade.sim.records import NONE
from cascade.sim.state import EXACT, Instance, Request, Sim


class Choice(NamedTuple):
    cost: float
    instance: int
    hit_blocks: int


def route(sim: Sim, request: Request, now_s: float) -> int:
    """The index of the instance that will reply, or NONE if the request is too long for all of them."""
    router = sim.router
    # The two commonest cases give `routing.pick`'s answer without a look at every instance.
    is_plain = not router.prefillers and not sim.policy.own.on_route
    if router.rule == routing.ROUND_ROBIN and is_plain:
        return _next_that_fits(sim, request)
    sees_all = router.prefix_index == EXACT and not router.signal_delay_s
    if router.rule == routing.CACHE_AWARE and sees_all and is_plain:
        return _cache_aware(sim, request, now_s)

    if not router.signal_delay_s:
        signals.read_loads(sim, now_s)
    signals.read_prefixes(sim, request, now_s)
    return _pick(sim, request, 0, len(sim.instances) - router.prefillers, router.routed)


def route_prefill(sim: Sim, request: Request, decoder: int) -> int:
    """After `route`, the index of the prefiller, or NONE if the decoder is to compute the prompt itself."""
    router = sim.router
    if not router.prefillers:
        return NONE
    if request.input_tokens - sim.candidates[decoder].hbm_tokens < router.prefill_min_tokens:
        return NONE
    router.routed_prefills += 1
    first = len(sim.instances) - router.prefillers
    return _pick(sim, request, first, router.prefillers, router.routed_prefills - 1)


def _pick(sim: Sim, request: Request, first: int, count: int, turn: int) -> int:
    """Choose among `count` instances from `first` on."""
    router, rules = sim.router, sim.policy.own
    for index in range(len(sim.instances)):
        is_offered = first <= index < first + count
        candidate = sim.candidates[index]
        candidate.eligible = is_offered and _fits(sim.instances[index], request)
        if candidate.eligible and router.rule == routing.OWN and rules.route:
            candidate.own_cost = own.ask(rules, rules.route, request, float(index))
    query = routing.Query(
        request.input_tokens,
        request.conversation,
        (router.seed + router.routed) % 2**32,
        first + router.takes_turns * turn % count,
        first > 0 or not router.prefillers,
        first == 0,
    )
    index = routing.pick(router.rule, sim.candidates, query)
    if index < 0:
        return NONE
    signals.note_placement(sim, request, index)
    if rules.on_route:
        own.ask(rules, rules.on_route, request, float(index))
    return index


def _fits(instance: Instance, request: Request) -> bool:
    output_tokens = 1 if instance.prefills_only else request.output_tokens
    return request.input_tokens + output_tokens <= instance.longest_tokens


def _next_that_fits(sim: Sim, request: Request) -> int:
    for turn in range(sim.router.routed, sim.router.routed + len(sim.instances)):
        if _fits(sim.instances[turn % len(sim.instances)], request):
            return turn % len(sim.instances)
    return NONE


def _cache_aware(sim: Sim, request: Request, now_s: float) -> int:
    while True:
        _, index, hit_blocks = _cheapest(sim, request)
        if hit_blocks == 0:
            return index
        # Skipped steps may have evicted blocks. That can only raise a cost, so only the winner is checked.
        decode_steps.catch_up(sim, sim.instances[index], now_s)
        if hbm.lookup(sim.hbm, sim.instances[index], request, False) >= hit_blocks:
            return index


def _cheapest(sim: Sim, request: Request) -> Choice:
    """The instance with the least cost. Those that hold a node of the prompt are priced first."""
    best = Choice(math.inf, NONE, 0)
    node, end = sim.hbm.nodes[request.node].parent, request.path_blocks
    while node != NONE and sim.router.fewest_requests <= _most_requests(request, end, best):
        end -= sim.hbm.nodes[node].blocks
        e = sim.hbm.nodes[node].first_holder
        while e != NONE:
            entry = sim.hbm.entries[e]
            if entry.cached_blocks:
                best = _better(sim, request, entry.instance, end + entry.cached_blocks, best)
            e = entry.next_holder
        node = sim.hbm.nodes[node].parent

    # A hit can only lower a cost, so it does no harm to price the holders again as if they had none.
    most, fewest = _most_requests(request, 0, best), NONE
    if sim.router.fewest_requests <= most:
        for index in range(len(sim.instances)):
            if sim.instances[index].num_requests <= most:
                fewest = min(fewest, sim.instances[index].num_requests)
                best = _better(sim, request, index, 0, best)
                if best.instance == index:
                    most = _most_requests(request, 0, best)
        sim.router.fewest_requests = min(fewest, most + 1)
    return best


def _most_requests(request: Request, hit_blocks: int, best: Choice) -> int:
    """An instance with this hit and more requests than this must cost more than `best`."""
    return int(min(best.cost / new_tokens(request, hit_blocks), NONE)) - 1


def _better(sim: Sim, request: Request, index: int, hit_blocks: int, best: Choice) -> Choice:
    instance = sim.instances[index]
    tokens = float(instance.pending_tokens + new_tokens(request, hit_blocks))
    cost = routing.cache_aware(tokens, instance.num_requests) if _fits(instance, request) else math.inf
    wins = cost < best.cost or (
        cost == best.cost < math.inf and _turn(sim, index) < _turn(sim, best.instance)
    )
    return Choice(cost, index, hit_blocks) if wins else best


def _turn(sim: Sim, index: int) -> int:
    return (index - sim.router.takes_turns * sim.router.routed) % len(sim.instances)


def new_tokens(request: Request, hit_blocks: int) -> int:
    return request.input_tokens - signals.reusable_tokens(request, hit_blocks)
