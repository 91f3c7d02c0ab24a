"""Divides a request's life into phases, from its events."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

from cascade.explain.recording import Phase, Span
from cascade.policy.tiers import TIER_1
from cascade.sim import log
from cascade.sim.log import Event

Start = tuple[float, Phase | None]  # when a phase begins. After a request's last one comes None


def spans(events: Sequence[Event], start_s: float, end_s: float) -> list[Span]:
    """The phases between two times. `events` must be all of the request's at one instance, up to the second time.

    A pull counts as an event of both its instances.
    """
    starts: list[Start] = []
    admitted, chunk_end_s = False, -math.inf
    for before, event in pairwise([*events[:1], *events]):
        admitted = event.kind == log.ADMITTED or (admitted and event.kind != log.PREEMPTED)
        chunk_end_s = event.end_s if event.kind == log.CHUNK else chunk_end_s
        for time_s, phase in _starts(event, before, admitted, chunk_end_s):
            # What an earlier event foresaw from this time on gives way to what is known now.
            while starts and starts[-1][0] >= time_s:
                starts.pop()
            if not starts or starts[-1][1] != phase:
                starts.append((time_s, phase))
    return [
        Span(phase, max(from_s, start_s), min(to_s, end_s))
        for (from_s, phase), (to_s, _) in pairwise([*starts, (math.inf, None)])
        if phase and from_s < end_s and to_s > start_s
    ]


def _starts(event: Event, before: Event, admitted: bool, chunk_end_s: float) -> Iterator[Start]:
    """The phase that an event begins, and those that follow it unless another event comes first."""
    now_s, waiting = event.time_s, Phase.TIER_1 if event.tier == TIER_1 else Phase.TIER_2
    match event.kind:
        case log.ARRIVED | log.PREEMPTED | log.DEMOTED | log.PROMOTED if not admitted:
            yield max(now_s, chunk_end_s), waiting  # a chunk in flight runs to its end
        case log.STAGED:
            yield from ((now_s, Phase.STAGING), (event.end_s, waiting))
        case log.PREFILLED:
            yield now_s, Phase.HELD
        case log.PULL if before.kind == log.PREFILLED:
            yield event.end_s, None
        case log.ADMITTED if before.kind == log.PULL:
            yield from (
                (now_s, Phase.LINK_WAIT),
                (before.start_s, Phase.PULLING),
                (before.end_s, Phase.OVERTAKEN),
            )
        case log.ADMITTED:
            yield from ((now_s, Phase.RESTORING), (event.end_s, Phase.OVERTAKEN))
        case log.CHUNK:
            yield from (
                (now_s, Phase.STALLED),
                (event.start_s, Phase.PREFILL),
                (event.end_s, Phase.OVERTAKEN),
            )
        case log.FIRST_TOKEN | log.DECODING:
            yield now_s, Phase.DECODE if admitted else waiting
        case log.FINISHED:
            yield now_s, None
