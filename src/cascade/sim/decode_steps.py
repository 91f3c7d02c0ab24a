"""Skips through the steps that only decode, which are most steps.

An instance with nothing but decodes sleeps until one of them ends or fills its window, HBM runs out, or kept
blocks expire. Whoever reads or changes it sooner must call `catch_up` first. That adds the same numbers in the same
order as stepping would, so results are the same to the last bit.
"""

import math

from cascade.policy import pace
from cascade.sim import hbm, kept, residents
from cascade.sim.containers import array_heap
from cascade.sim.records import NONE
from cascade.sim.state import Instance, Sim

# An arrival may cut the sleep short, and then looking far ahead was wasted.
_MAX_STEPS = 256


def only_decodes(instance: Instance) -> bool:
    """Whether the scheduled step only decodes, with no other request here and no token to deliver."""
    return 0 < instance.decoding.count == instance.num_requests and instance.sampled.first == NONE


def next_plan_s(instance: Instance, start_s: float, end_s: float) -> float:
    """When the step after one with these times is planned."""
    return start_s if instance.async_scheduling else end_s


def wake_s(sim: Sim, instance: Instance) -> float:
    """When to plan the step after the last one that can be skipped to."""
    decodes, context_tokens = instance.decoding.count, instance.context_tokens
    start_s, end_s = instance.step_start_s, instance.step_end_s
    base_s, free_bytes = _base_s(sim, instance), instance.free_bytes
    last_step = min(array_heap.top(instance.decoding, sim.decodes).key, instance.steps + _MAX_STEPS)
    expiry_s = kept.next_expiry_s(sim, instance)
    for step in range(instance.steps + 1, last_step):
        free_bytes -= residents.block_phase(sim, instance, step).size_bytes
        if free_bytes < 0 or next_plan_s(instance, start_s, end_s) >= expiry_s:
            break
        context_tokens += decodes
        start_s, end_s = end_s, end_s + (base_s + instance.kv_token_s * context_tokens)
    return next_plan_s(instance, start_s, end_s)


def catch_up(sim: Sim, instance: Instance, now_s: float) -> None:
    """Go through the skipped steps that were planned before `now_s`."""
    start_s, end_s = instance.step_start_s, instance.step_end_s
    if next_plan_s(instance, start_s, end_s) >= now_s or end_s == math.inf:
        return
    decodes, context_tokens, steps = instance.decoding.count, instance.context_tokens, instance.steps
    base_s, size_bytes = _base_s(sim, instance), 0
    while next_plan_s(instance, start_s, end_s) < now_s:
        steps += 1
        size_bytes += residents.block_phase(sim, instance, steps).size_bytes
        context_tokens += decodes
        start_s, end_s = end_s, end_s + (base_s + instance.kv_token_s * context_tokens)
    if pace.is_paced(sim.policy):
        for _ in range(instance.steps, steps):
            instance.due_s = pace.step_due_s(
                sim.policy, sim.tpot_slo_s, instance.due_s, False, decodes, now_s
            )
    instance.steps, instance.context_tokens = steps, context_tokens
    instance.step_start_s, instance.compute_start_s, instance.step_end_s = start_s, start_s, end_s
    hbm.allocate(sim.hbm, instance, size_bytes)


def _base_s(sim: Sim, instance: Instance) -> float:
    decodes = instance.decoding.count
    return sim.base_times[instance.first_base_time + decodes].step_s + instance.decode_s * decodes
