"""The requests that hold a slot and HBM: how they join, turn to decoding, and leave.

Decodes advance together, so a step touches none of them. The instance keeps their count, the sum of their
contexts and how many need a block at each step, and a decode catches up when it leaves.
"""

from cascade.policy.tiers import TIER_2
from cascade.sim import hbm
from cascade.sim.containers import chain, heap
from cascade.sim.jit import inline, jit
from cascade.sim.state import Instance, Request, Sim
from cascade.traces.tree import BLOCK_TOKENS


@inline
def join(sim: Sim, instance: Instance, r: int) -> None:
    request = sim.requests[r]
    hbm.pin(sim.hbm, instance, request)
    chain.append(instance.running, sim.running_links, r)
    chain.append(instance.prefilling, sim.watched_links, r)
    instance.num_running += 1
    instance.num_tier2_running += request.tier == TIER_2


@inline
def start_decoding(sim: Sim, instance: Instance, r: int) -> None:
    request = sim.requests[r]
    chain.remove(instance.prefilling, sim.watched_links, r)
    request.decoding = True
    request.decode_start_step = instance.steps
    last_step = instance.steps + request.output_tokens - request.generated_tokens
    heap.push(instance.decoding, sim.heap_nodes, r, float(last_step))
    instance.context_tokens += request.computed_tokens
    sim.block_phases[instance.index, _block_phase(request)] += 1


@inline
def decode_blocks_needed(sim: Sim, instance: Instance) -> int:
    needed: int = sim.block_phases[instance.index, instance.steps % BLOCK_TOKENS]
    return needed


@jit
def leave(sim: Sim, instance: Instance, r: int) -> None:
    request = sim.requests[r]
    if request.decoding:
        _stop_decoding(sim, instance, r)
    else:
        chain.remove(instance.prefilling, sim.watched_links, r)
    hbm.release(sim.hbm, instance, request)
    chain.remove(instance.running, sim.running_links, r)
    instance.num_running -= 1
    instance.num_tier2_running -= request.tier == TIER_2


@inline
def _stop_decoding(sim: Sim, instance: Instance, r: int) -> None:
    request = sim.requests[r]
    heap.remove(instance.decoding, sim.heap_nodes, r)
    sim.block_phases[instance.index, _block_phase(request)] -= 1
    steps = instance.steps - request.decode_start_step
    computed_tokens = request.computed_tokens + steps
    request.private_blocks += hbm.blocks_for(computed_tokens) - hbm.blocks_for(request.computed_tokens)
    hbm.grow(sim.hbm, instance, request, computed_tokens)  # takes no block: it caches those that have filled
    request.computed_tokens = computed_tokens
    request.generated_tokens += steps
    request.decoding = False
    instance.context_tokens -= computed_tokens


@jit
def _block_phase(request: Request) -> int:
    return (request.decode_start_step - request.computed_tokens) % BLOCK_TOKENS
