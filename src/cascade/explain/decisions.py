"""What was decided about a request, read from how its row has changed."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from cascade.explain.recording import Decision
from cascade.policy.tiers import TIER_2
from cascade.sim import pools, queues, restores
from cascade.sim.state import Instance, Request, Sim
from cascade.traces.tree import BLOCK_TOKENS


class Change(NamedTuple):
    before: Request
    after: Request
    was_resident: bool
    prefilling: bool


def on_arrival(sim: Sim, instance: Instance, request: Request, now_s: float) -> list[Decision]:
    """`request` must be a copy, since looking its prefix up changes it."""
    estimate_s = request.deadline_s - request.latest_start_s
    hbm, dram, nvme = (blocks * BLOCK_TOKENS for blocks in restores.find_prefix(sim, instance, request))
    found = f"{hbm:,} tokens in HBM, {dram:,} more in DRAM and {nvme:,} more in NVMe"
    said = [
        ("routed", f"to instance {instance.index}, which has {instance.num_requests - 1:,} other requests"),
        ("looked up", found if hbm + dram + nvme else "none of its prompt is cached"),
        ("queued", f"in Tier {request.tier}, with its prefill estimated at {estimate_s:.3f} s"),
    ]
    if request.nvme_tokens:
        said.append(_staged(request, request.nvme_tokens, now_s))
    return _dated(said, request, now_s)


def on_wake(sim: Sim, change: Change, now_s: float) -> list[Decision]:
    return _dated(_changes(sim, change, now_s), change.after, now_s)


def _changes(sim: Sim, change: Change, now_s: float) -> Iterator[tuple[str, str]]:
    before, after = change.before, change.after
    if after.generated_tokens and not before.generated_tokens:
        spare_s = after.deadline_s - now_s
        yield "first token", f"{abs(spare_s):.3f} s {'before' if spare_s >= 0 else 'after'} its deadline"
    if after.tier != before.tier:
        yield "demoted" if after.tier == TIER_2 else "promoted", f"to Tier {after.tier}"
    preempted = after.preemptions > before.preemptions
    if preempted:
        in_dram = pools.lookup(sim.dram, sim.hbm.path, after) * BLOCK_TOKENS
        done = (
            f"{after.generated_tokens:,} output"
            if after.generated_tokens
            else f"{after.lost_tokens:,} prompt"
        )
        yield "preempted", f"for want of HBM, after {done} tokens; DRAM holds {in_dram:,} of its prompt"
    if change.prefilling and (preempted or not change.was_resident):
        yield "admitted", _admission(sim, before, after)
    elif after.nvme_tokens > before.nvme_tokens and not preempted:
        yield _staged(after, after.nvme_tokens - before.nvme_tokens, now_s)
    if not math.isnan(after.finish_s):
        yield "finished", f"after {after.generated_tokens:,} output tokens"


def _admission(sim: Sim, before: Request, after: Request) -> str:
    reused = after.computed_tokens - after.scheduled_tokens
    restored = after.restored_tokens - before.restored_tokens
    to_compute = queues.known_tokens(after) - reused
    text = f"reuses {reused - restored:,} tokens in HBM, restores {restored:,} and computes {to_compute:,}"
    pooled = max(pools.lookup(pool, sim.hbm.path, after) for pool in (sim.dram, sim.nvme)) * BLOCK_TOKENS
    # The block of the last token is never restored.
    passed_over = min(pooled - reused, to_compute - 1) // BLOCK_TOKENS * BLOCK_TOKENS
    return f"{text}, though DRAM or NVMe holds {passed_over:,} of those" if passed_over > 0 else text


def _staged(request: Request, tokens: int, now_s: float) -> tuple[str, str]:
    return "staged", f"{tokens:,} tokens from NVMe to DRAM, due in {request.ready_s - now_s:.3f} s"


def _dated(said: Iterable[tuple[str, str]], request: Request, now_s: float) -> list[Decision]:
    budget_s = None if request.generated_tokens else float(queues.budget_s(request, now_s))
    return [Decision(now_s, action, detail, budget_s) for action, detail in said]
