"""Puts the events of a request into words."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from cascade.explain.recording import Decision
from cascade.policy.budget import remaining_budget_s
from cascade.sim import log
from cascade.sim.log import Event


def decisions(events: Sequence[Event], deadline_s: float, prefiller: int) -> Iterator[Decision]:
    """Of a request at one instance. Most events give one decision, an arrival more, and a transfer or a chunk none.

    `prefiller` is the instance that computed its prompt for another, or else -1.
    """
    for before, event in pairwise([*events[:1], *events]):
        has_budget = not event.generated_tokens and event.kind != log.PREFILLED
        budget_s = remaining_budget_s(event.latest_start_s, event.time_s) if has_budget else None
        words = (
            _arrival(event, deadline_s, prefiller)
            if event.kind == log.ARRIVED
            else _words(event, before, deadline_s)
        )
        yield from (Decision(event.time_s, action, detail, budget_s) for action, detail in words)


def _arrival(event: Event, deadline_s: float, prefiller: int) -> Iterator[tuple[str, str]]:
    hbm, dram, nvme = event.hbm_tokens, event.dram_tokens, event.nvme_tokens
    found = f"{hbm:,} tokens in HBM, {dram:,} more in DRAM and {nvme:,} more in NVMe"
    where = f"{event.instance}, which has {event.other_requests:,} other requests"
    queued = f"with its prefill estimated at {deadline_s - event.latest_start_s:.3f} s"
    if prefiller < 0:
        yield "routed", f"to instance {where}"
    elif event.instance == prefiller:
        yield "routed", f"to prefiller {where}"
        queued = "with a budget that leaves time for the hand-off"
    else:
        yield "handed off", f"to decoder {where}"
        found = f"{hbm:,} tokens in HBM"  # a decoder reads no pool, since its prefiller has the rest
    yield "looked up", found if hbm + dram + nvme else "none of its prompt is cached"
    yield "queued", f"in Tier {event.tier}, {queued}"


def _words(event: Event, before: Event, deadline_s: float) -> Iterator[tuple[str, str]]:
    hbm, dram = event.hbm_tokens, event.dram_tokens
    match event.kind:
        case log.STAGED:
            yield (
                "staged",
                f"{event.tokens:,} tokens from NVMe to DRAM, due in {event.end_s - event.time_s:.3f} s",
            )
        case log.DEMOTED | log.PROMOTED:
            yield "demoted" if event.kind == log.DEMOTED else "promoted", f"to Tier {event.tier}"
        case log.PREFILLED:
            yield "prefilled", "its blocks are held until its decoder has pulled them"
        case log.ADMITTED if before.kind == log.PULL:
            due = f"due in {before.end_s - event.time_s:.3f} s"
            yield "admitted", f"pulls {before.tokens:,} tokens, {due}, and computes the last one again"
        case log.ADMITTED:
            restored, passed_over = event.restored_tokens, event.unrestored_tokens
            text = f"reuses {hbm:,} tokens in HBM, restores {restored:,} and computes {event.tokens:,}"
            yield (
                "admitted",
                f"{text}, though DRAM or NVMe holds {passed_over:,} of those" if passed_over else text,
            )
        case log.PREEMPTED:
            done = (
                f"{event.generated_tokens:,} output" if event.generated_tokens else f"{event.tokens:,} prompt"
            )
            yield "preempted", f"for want of HBM, after {done} tokens; DRAM holds {dram:,} of its prompt"
        case log.FIRST_TOKEN:
            spare_s = deadline_s - event.time_s
            yield "first token", f"{abs(spare_s):.3f} s {'before' if spare_s >= 0 else 'after'} its deadline"
        case log.FINISHED:
            yield "finished", f"after {event.generated_tokens:,} output tokens"
