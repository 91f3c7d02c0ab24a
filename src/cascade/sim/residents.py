"""The requests that hold a slot and HBM: how they join, turn to decoding, and leave.

Decodes advance together, so a step touches none of them. The instance keeps their count, the sum of their
contexts and what they take in new blocks at each step, and a decode catches up when it leaves.
"""

from cascade.policy.tiers import TIER_2
from cascade.sim import hbm
from cascade.sim.containers import array_heap, chain
from cascade.sim.kv_size import decode_bytes, prefill_bytes
from cascade.sim.state import BlockPhase, Instance, Request, Sim
from cascade.traces.tree import BLOCK_TOKENS


def join(sim: Sim, instance: Instance, r: int) -> None:
    request = sim.requests[r]
    hbm.pin(sim.hbm, instance, request)
    chain.append(instance.running, sim.running_links, r)
    chain.append(instance.prefilling, sim.prefill_links, r)
    request.started = True
    instance.num_running += 1
    instance.num_tier2_running += request.tier == TIER_2


def end_prefill(sim: Sim, instance: Instance, r: int) -> None:
    """Count the token that a prefill's last chunk yields, and decode from there if more are to come."""
    request = sim.requests[r]
    chain.remove(instance.prefilling, sim.prefill_links, r)
    request.generated_tokens += 1
    request.decode_start_step = instance.steps
    request.finishing = request.generated_tokens == request.output_tokens or instance.prefills_only
    if not request.finishing:
        _start_decoding(sim, instance, r)


def _start_decoding(sim: Sim, instance: Instance, r: int) -> None:
    request, sizes = sim.requests[r], instance.sizes
    tokens = request.computed_tokens
    hbm.hold(sim.hbm, instance, request, decode_bytes(sizes, tokens) - prefill_bytes(sizes, tokens))
    request.decoding = True
    instance.context_tokens += tokens
    _add_decode(sim, instance, r, sizes.decode_window_blocks * BLOCK_TOKENS - tokens)


def pass_decode_event(sim: Sim, instance: Instance, r: int) -> None:
    """Take the top decode past the step that it waits for: its last, or the one that fills its window."""
    if instance.steps == _last_step(sim.requests[r]):
        _stop_decoding(sim, instance, r)
        sim.requests[r].finishing = True
    else:
        _remove_decode(sim, instance, r)
        _add_decode(sim, instance, r, 0)


def decode_bytes_needed(sim: Sim, instance: Instance) -> int:
    return block_phase(sim, instance, instance.steps).size_bytes


def block_phase(sim: Sim, instance: Instance, step: int) -> BlockPhase:
    """What the decodes take in new blocks at this step, and so at every 16th step from it."""
    return sim.block_phases[instance.index * BLOCK_TOKENS + step % BLOCK_TOKENS]


def leave(sim: Sim, instance: Instance, r: int, step_in_flight: bool) -> None:
    """Give up a resident's slot and blocks. vLLM caches a decode's block only once its step has ended."""
    request = sim.requests[r]
    if request.decoding or request.finishing:
        if request.decoding:
            _stop_decoding(sim, instance, r)
        in_flight = int(step_in_flight and request.decode_start_step < instance.steps)
        hbm.cache_decoded(sim.hbm, instance, request, request.computed_tokens - in_flight)
    else:
        chain.remove(instance.prefilling, sim.prefill_links, r)
    hbm.release(sim.hbm, instance, request)
    free_slot(sim, instance, r)


def free_slot(sim: Sim, instance: Instance, r: int) -> None:
    chain.remove(instance.running, sim.running_links, r)
    instance.num_running -= 1
    instance.num_tier2_running -= sim.requests[r].tier == TIER_2


def _stop_decoding(sim: Sim, instance: Instance, r: int) -> None:
    request, sizes = sim.requests[r], instance.sizes
    _remove_decode(sim, instance, r)
    steps = instance.steps - request.decode_start_step
    computed_tokens = request.computed_tokens + steps
    request.private_bytes += decode_bytes(sizes, computed_tokens) - decode_bytes(
        sizes, request.computed_tokens
    )
    request.computed_tokens = computed_tokens
    request.generated_tokens += steps
    request.decoding = False
    instance.context_tokens -= computed_tokens


def _add_decode(sim: Sim, instance: Instance, r: int, steps_to_full_window: int) -> None:
    request = sim.requests[r]
    request.fills_window = steps_to_full_window > 0
    step = _last_step(request)
    if request.fills_window:
        step = min(step, instance.steps + steps_to_full_window)
    array_heap.push(instance.decoding, sim.decodes, r, step)
    block_phase(sim, instance, _first_block_step(request)).size_bytes += _new_block_bytes(instance, request)


def _remove_decode(sim: Sim, instance: Instance, r: int) -> None:
    request = sim.requests[r]
    array_heap.remove(instance.decoding, sim.decodes, r)
    block_phase(sim, instance, _first_block_step(request)).size_bytes -= _new_block_bytes(instance, request)


def _new_block_bytes(instance: Instance, request: Request) -> int:
    return instance.sizes.full_block_bytes + (
        instance.sizes.window_block_bytes if request.fills_window else 0
    )


def _last_step(request: Request) -> int:
    return request.decode_start_step + request.output_tokens - request.generated_tokens


def _first_block_step(request: Request) -> int:
    """A step at which the decode's tokens fill whole blocks. It needs a new block every 16 steps from then."""
    return request.decode_start_step - request.computed_tokens
