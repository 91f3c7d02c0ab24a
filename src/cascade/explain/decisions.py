"""Puts the events of a request into words."""

from collections.abc import Iterator

from cascade.explain.recording import Decision
from cascade.policy.budget import remaining_budget_s
from cascade.sim import log
from cascade.sim.log import Event


def decisions(event: Event, deadline_s: float) -> list[Decision]:
    """Most events give one decision. An arrival gives three, and a transfer or a chunk none."""
    budget_s = None if event.generated_tokens else remaining_budget_s(event.latest_start_s, event.time_s)
    return [Decision(event.time_s, action, detail, budget_s) for action, detail in _words(event, deadline_s)]


def _words(event: Event, deadline_s: float) -> Iterator[tuple[str, str]]:
    hbm, dram, nvme = event.hbm_tokens, event.dram_tokens, event.nvme_tokens
    match event.kind:
        case log.ARRIVED:
            found = f"{hbm:,} tokens in HBM, {dram:,} more in DRAM and {nvme:,} more in NVMe"
            estimate_s = deadline_s - event.latest_start_s
            yield "routed", f"to instance {event.instance}, which has {event.other_requests:,} other requests"
            yield "looked up", found if hbm + dram + nvme else "none of its prompt is cached"
            yield "queued", f"in Tier {event.tier}, with its prefill estimated at {estimate_s:.3f} s"
        case log.STAGED:
            yield (
                "staged",
                f"{event.tokens:,} tokens from NVMe to DRAM, due in {event.end_s - event.time_s:.3f} s",
            )
        case log.DEMOTED | log.PROMOTED:
            yield "demoted" if event.kind == log.DEMOTED else "promoted", f"to Tier {event.tier}"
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
