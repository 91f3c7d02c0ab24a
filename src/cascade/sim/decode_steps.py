"""Skips through the steps that only decode, which are most steps.

An instance with nothing but decodes sleeps until one of them ends or HBM runs out. Whoever reads or changes
it sooner must call `catch_up` first. That adds the same numbers in the same order as stepping would, so
results are the same to the last bit.
"""

from cascade.policy import pace
from cascade.sim import hbm, residents
from cascade.sim.state import Instance, Sim

# An arrival may cut the sleep short, and then looking far ahead was wasted.
_MAX_STEPS = 256


def only_decodes(instance: Instance) -> bool:
    """Whether the step under way only decodes, and no other request is at the instance."""
    return 0 < instance.decoding.count == instance.num_requests


def wake_s(sim: Sim, instance: Instance) -> float:
    """The end of the last step that can be skipped to."""
    decodes, context_tokens, end_s = instance.decoding.count, instance.context_tokens, instance.step_end_s
    base_s, free_blocks = _base_s(sim, instance), hbm.free_blocks(instance)
    last_step = min(int(sim.requests[instance.decoding.top].key), instance.steps + _MAX_STEPS)
    for step in range(instance.steps + 1, last_step):
        free_blocks -= residents.block_phase(sim, instance, step).decodes
        if free_blocks < 0:
            break
        context_tokens += decodes
        end_s += base_s + instance.kv_token_s * context_tokens
    return end_s


def catch_up(sim: Sim, instance: Instance, now_s: float) -> None:
    """Go through the skipped steps that ended before `now_s`, and start the one that is under way then."""
    if instance.step_end_s >= now_s:
        return
    decodes, context_tokens, steps = instance.decoding.count, instance.context_tokens, instance.steps
    base_s, start_s, end_s, blocks = _base_s(sim, instance), now_s, instance.step_end_s, 0
    while end_s < now_s:
        steps += 1
        blocks += residents.block_phase(sim, instance, steps).decodes
        context_tokens += decodes
        start_s, end_s = end_s, end_s + (base_s + instance.kv_token_s * context_tokens)
    if pace.is_paced(sim.policy):
        for _ in range(instance.steps, steps):
            instance.due_s = pace.step_due_s(
                sim.policy, sim.tpot_slo_s, instance.due_s, False, decodes, now_s
            )
    instance.steps, instance.context_tokens = steps, context_tokens
    instance.compute_start_s, instance.step_end_s = start_s, end_s
    hbm.allocate(sim.hbm, instance, blocks)


def _base_s(sim: Sim, instance: Instance) -> float:
    return sim.base_times[instance.first_base_time + instance.decoding.count].step_s
