"""Prefill and decode on separate instances, as vLLM does it with NIXL.

The prefiller computes the prompt and holds its blocks. The request then queues at its decoder, which pulls the
blocks that it lacks, computes the last token again and gives the first one. Only then are the prefiller's blocks free.
"""

import math

from cascade.policy import budget, restore
from cascade.policy.tiers import TIER_1
from cascade.sim import arrivals, events, hbm, log, residents
from cascade.sim.containers import clock, heap
from cascade.sim.kv_size import decode_bytes
from cascade.sim.records import NONE
from cascade.sim.state import AT_PREFILLER, AWAITS_PULL, PULLING, Instance, Request, Sim
from cascade.traces.tree import BLOCK_TOKENS


def begin(sim: Sim, r: int, prefiller: int) -> None:
    """Send a routed request to a prefiller, whose deadline leaves time for the transfer and the decoder's step."""
    request, handoff = sim.requests[r], sim.handoffs[r]
    decoder, seen = sim.instances[request.instance], sim.candidates[request.instance]
    handoff.decoder, handoff.prefiller, handoff.deadline_s = request.instance, prefiller, request.deadline_s
    size_bytes = _lacking_bytes(decoder, request, seen.hbm_tokens // BLOCK_TOKENS)
    path = restore.Path(decoder.kv_link.latency_s, decoder.kv_link.s_per_byte)
    step_s = budget.latency_s(decoder.estimator, 1, request.input_tokens - 1, 0, 0)
    request.deadline_s -= restore.transfer_s(path, size_bytes) + step_s
    request.instance, request.stage = prefiller, AT_PREFILLER


def pass_to_decoder(sim: Sim, prefiller: Instance, r: int, now_s: float) -> None:
    """The prefill has ended. Its token is thrown away, and it gives up its slot but not its blocks."""
    request, handoff = sim.requests[r], sim.handoffs[r]
    handoff.entry, handoff.private_bytes, handoff.tier = request.entry, request.private_bytes, request.tier
    residents.free_slot(sim, prefiller, r)
    prefiller.num_held += 1
    request.generated_tokens = request.computed_tokens = request.private_bytes = 0
    request.lost_tokens = request.staged_blocks = 0
    request.finishing = request.staged_at_dispatch = request.started = False
    if request.logged:
        events.write(sim, log.PREFILLED, r, now_s)
    request.instance, request.stage, request.tier = handoff.decoder, AWAITS_PULL, TIER_1
    request.arrival_s, request.deadline_s = now_s, handoff.deadline_s
    arrivals.pass_api_server(sim, sim.instances[handoff.decoder], r)


def pull(sim: Sim, decoder: Instance, r: int, hit_blocks: int, now_s: float) -> None:
    """Start the transfer, in the background. It takes both instances' links, each in its turn."""
    request, prefiller = sim.requests[r], sim.instances[sim.handoffs[r].prefiller]
    start_s = max(now_s, decoder.kv_link.free_s, prefiller.kv_link.free_s)
    path = restore.Path(decoder.kv_link.latency_s, decoder.kv_link.s_per_byte)
    end_s = start_s + restore.transfer_s(path, _lacking_bytes(decoder, request, hit_blocks))
    request.ready_s = decoder.kv_link.free_s = prefiller.kv_link.free_s = end_s
    request.stage = PULLING
    heap.push(prefiller.pulls, sim.handoffs, r, end_s)
    wake_s = max(end_s, prefiller.step_start_s)
    if prefiller.step_end_s == math.inf and wake_s < clock.wake_s(sim.clock, prefiller.index):  # it is idle
        clock.set_wake(sim.clock, prefiller.index, wake_s, prefiller.index)
    if request.logged:
        events.span(sim, log.PULL, r, request.input_tokens - hit_blocks * BLOCK_TOKENS, start_s, end_s, now_s)


def release_pulled(sim: Sim, prefiller: Instance, now_s: float) -> None:
    """Before a step, free the blocks whose transfers have ended."""
    while next_pulled_s(sim, prefiller) <= now_s:
        r = prefiller.pulls.top
        heap.remove(prefiller.pulls, sim.handoffs, r)
        prefiller.num_held -= 1
        hbm.unpin(sim.hbm, prefiller, sim.handoffs[r].entry, sim.handoffs[r].private_bytes)


def next_pulled_s(sim: Sim, prefiller: Instance) -> float:
    return math.inf if prefiller.pulls.top == NONE else sim.handoffs[prefiller.pulls.top].key


def _lacking_bytes(decoder: Instance, request: Request, hit_blocks: int) -> int:
    return decode_bytes(decoder.sizes, request.input_tokens) - hit_blocks * decoder.sizes.full_block_bytes
