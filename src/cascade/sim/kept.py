"""Cached blocks that a policy keeps for a later turn. They are pinned until that expires, or the room is needed."""

import math

from cascade.policy import keep
from cascade.sim import hbm, observed
from cascade.sim.containers import heap
from cascade.sim.records import NONE
from cascade.sim.state import Instance, Sim


def offer(sim: Sim, instance: Instance, r: int, now_s: float) -> None:
    """Ask the policy about a request that has just arrived, or is about to leave."""
    # Where every layer slides, a pinned block takes no room, so keeping it would be free.
    if len(sim.kept) and instance.prefix_caching and instance.sizes.full_block_bytes:
        request = sim.requests[r]
        keep_s = keep.keep_s(sim.policy, request, observed.load(instance))
        if keep_s > 0:
            hbm.pin(sim.hbm, instance, request)
            sim.kept[r].entry = request.entry
            heap.push(instance.kept, sim.kept, r, now_s + keep_s)


def release(sim: Sim, instance: Instance, r: int) -> None:
    if len(sim.kept) and sim.kept[r].entry != NONE:
        heap.remove(instance.kept, sim.kept, r)
        hbm.unpin(sim.hbm, instance, sim.kept[r].entry, 0)
        sim.kept[r].entry = NONE


def release_first(sim: Sim, instance: Instance) -> bool:
    """Release the one that would expire first. False if there is none."""
    if instance.kept.top == NONE:
        return False
    release(sim, instance, instance.kept.top)
    return True


def release_expired(sim: Sim, instance: Instance, now_s: float) -> None:
    while next_expiry_s(sim, instance) <= now_s:
        release_first(sim, instance)


def next_expiry_s(sim: Sim, instance: Instance) -> float:
    return math.inf if instance.kept.top == NONE else sim.kept[instance.kept.top].key
