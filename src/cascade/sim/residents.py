"""The requests that hold a slot and HBM: how they join, turn to decoding, and leave.

Decodes advance together, so a step touches none of them. The instance keeps their count, the sum of their
contexts and how many need a block at each step, and a decode catches up when it leaves.
"""

from cascade.policy.tiers import TIER_2
from cascade.sim import hbm
from cascade.sim.containers import chain, heap
from cascade.sim.records import NONE, prefetch
from cascade.sim.state import BlockPhase, Instance, Request, Sim
from cascade.traces.tree import BLOCK_TOKENS


def join(sim: Sim, instance: Instance, r: int) -> None:
    request = sim.requests[r]
    hbm.pin(sim.hbm, instance, request)
    _prefetch_write_through(sim, request)
    chain.append(instance.running, sim.running_links, r)
    chain.append(instance.prefilling, sim.prefill_links, r)
    instance.num_running += 1
    instance.num_tier2_running += request.tier == TIER_2


def end_prefill(sim: Sim, instance: Instance, r: int) -> None:
    """Count the token that a prefill's last chunk yields, and decode from there if more are to come."""
    request = sim.requests[r]
    chain.remove(instance.prefilling, sim.prefill_links, r)
    request.generated_tokens += 1
    request.decode_start_step = instance.steps
    request.finishing = request.generated_tokens == request.output_tokens
    if not request.finishing:
        _start_decoding(sim, instance, r)


def _start_decoding(sim: Sim, instance: Instance, r: int) -> None:
    request = sim.requests[r]
    request.decoding = True
    last_step = instance.steps + request.output_tokens - request.generated_tokens
    heap.push(instance.decoding, sim.requests, r, float(last_step))
    instance.context_tokens += request.computed_tokens
    block_phase(sim, instance, _first_block_step(request)).decodes += 1


def decode_blocks_needed(sim: Sim, instance: Instance) -> int:
    return block_phase(sim, instance, instance.steps).decodes


def block_phase(sim: Sim, instance: Instance, step: int) -> BlockPhase:
    """The count of the decodes that need a new block at this step, and so at every 16th step from it."""
    return sim.block_phases[instance.index * BLOCK_TOKENS + step % BLOCK_TOKENS]


def leave(sim: Sim, instance: Instance, r: int, step_in_flight: bool) -> None:
    """Give up a resident's slot and blocks. vLLM caches a decode's block only once its step has ended."""
    request = sim.requests[r]
    if request.decoding or request.finishing:
        if request.decoding:
            stop_decoding(sim, instance, r)
        in_flight = int(step_in_flight and request.decode_start_step < instance.steps)
        hbm.grow(sim.hbm, instance, request, request.computed_tokens - in_flight)  # only caches what it holds
    else:
        chain.remove(instance.prefilling, sim.prefill_links, r)
    hbm.release(sim.hbm, instance, request)
    chain.remove(instance.running, sim.running_links, r)
    instance.num_running -= 1
    instance.num_tier2_running -= request.tier == TIER_2


def prefetch_next_to_finish(sim: Sim, instance: Instance) -> None:
    """A decode is not touched while it runs, so by its end its rows have left the CPU's caches."""
    if instance.decoding.top != NONE:
        request = sim.requests[instance.decoding.top]
        prefetch(request)
        prefetch(sim.prefill_links[instance.decoding.top])
        prefetch(sim.hbm.entries[request.entry])
        prefetch(sim.hbm.entries[request.prompt_entry])
        if request.child != NONE:  # the heap will compare it with its siblings
            prefetch(sim.requests[request.child])


def _prefetch_write_through(sim: Sim, request: Request) -> None:
    e = sim.hbm.entries[request.entry].parent
    while e != NONE and sim.dram.usage.capacity_blocks:
        node = sim.hbm.entries[e].node
        prefetch(sim.hbm.nodes[node])
        prefetch(sim.dram.rows[node])
        prefetch(sim.nvme.rows[node])
        e = sim.hbm.entries[e].parent


def stop_decoding(sim: Sim, instance: Instance, r: int) -> None:
    request = sim.requests[r]
    heap.remove(instance.decoding, sim.requests, r)
    block_phase(sim, instance, _first_block_step(request)).decodes -= 1
    steps = instance.steps - request.decode_start_step
    computed_tokens = request.computed_tokens + steps
    request.private_blocks += hbm.blocks_for(computed_tokens) - hbm.blocks_for(request.computed_tokens)
    request.computed_tokens = computed_tokens
    request.generated_tokens += steps
    request.decoding = False
    instance.context_tokens -= computed_tokens


def _first_block_step(request: Request) -> int:
    """A step at which the decode's tokens fill whole blocks. It needs a new block every 16 steps from then."""
    return request.decode_start_step - request.computed_tokens
