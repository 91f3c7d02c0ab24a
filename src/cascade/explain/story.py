"""One request: where its time went, who was served while it waited, and what was decided about it."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec

from cascade.errors import InputError
from cascade.explain.log_reader import record
from cascade.explain.recording import Decision, Phase, Span, Step, Track
from cascade.explain.rerun import Rerun
from cascade.files import FORMAT_VERSION
from cascade.policy.tiers import TIER_1, TIER_2
from cascade.sim.cluster import longest_tokens

_AHEAD_SHOWN = 5
_QUEUED = {Phase.TIER_1: TIER_1, Phase.TIER_2: TIER_2}
_WAITING = (*_QUEUED, Phase.OVERTAKEN)
_MARGIN_S = 1e-5  # so that the step under way at its arrival is seen to start before it


class Part(msgspec.Struct, frozen=True):
    phase: str
    meanwhile: str  # what its instance was doing
    time_s: float
    instance: int | None = None  # older files have none


class Ahead(msgspec.Struct, frozen=True):
    """A prefill that ran while the request waited for its first token."""

    request: int
    input_tokens: int
    computed_tokens: int


class Story(msgspec.Struct, frozen=True, kw_only=True):
    """docs/explain.md describes the fields."""

    format_version: int = FORMAT_VERSION
    request: int
    synthetic: bool
    source: str
    result: dict[str, Any]
    to_first_token: list[Part] = []
    after_first_token: list[Part] = []
    ahead_requests: int = 0
    ahead: list[Ahead] = []
    decisions: list[Decision] = []


def latest_request(run: Rerun) -> int:
    """The one after any warm-up whose TTFT is the greatest multiple of its target."""
    requests = run.result.requests
    measured = requests[requests.arrival_s >= requests.arrival_s.min() + run.config.load.warmup_s]
    return int((measured.ttft_s / measured.ttft_slo_s).fillna(0).idxmax())


def tell(run: Rerun, r: int) -> Story:
    requests, summary = run.result.requests, run.result.summary
    if r >= len(requests):
        raise InputError(f"there is no request {r}: the run has rows 0 to {len(requests) - 1}")
    (row,) = requests.iloc[[r]].to_dict("records")
    result = {str(key): None if value != value else value for key, value in row.items()}
    story = Story(request=r, synthetic=summary["synthetic"], source=summary["source"], result=result)
    if row["status"] == "rejected":
        why = _why_rejected(run, row["input_tokens"] + row["output_tokens"])
        return msgspec.structs.replace(story, decisions=[Decision(row["arrival_s"], "rejected", why, None)])

    start_s, end_s = row["arrival_s"] - _MARGIN_S, row["arrival_s"] + row["e2e_s"] + _MARGIN_S
    visited = [index for index in (row.get("prefill_instance", -1), row["instance"]) if index >= 0]
    tracks = record(run, visited, start_s, end_s).tracks
    decisions = [each for track in tracks.values() for each in track.lives[r].decisions]
    first_token_s = next(each.time_s for each in decisions if each.action == "first token")
    early: dict[tuple[str, str, int], float] = defaultdict(float)
    late: dict[tuple[str, str, int], float] = defaultdict(float)
    ahead: Counter[int] = Counter()
    sent_s = row["arrival_s"]
    for index, track in tracks.items():
        own = track.lives[r].decisions
        if (outside_s := own[0].time_s - sent_s) > 0:
            early["outside the engine", "", index] = outside_s
        sent_s = own[-1].time_s  # from a prefiller to its decoder
        for span, step in _overlaps(track, r):
            # One phase can span the first token, if the request was preempted with that token in flight.
            times_s = early if max(span.start_s, step.start_s) < first_token_s else late
            for meanwhile, time_s in _split(span, step):
                times_s[span.phase, meanwhile, index] += time_s
            if span.phase in _WAITING and span.start_s <= step.start_s < first_token_s:
                ahead.update(step.chunks)
    return msgspec.structs.replace(
        story,
        to_first_token=_parts(early),
        after_first_token=_parts(late),
        ahead_requests=len(ahead),
        ahead=[Ahead(a, int(requests.input_tokens[a]), n) for a, n in ahead.most_common(_AHEAD_SHOWN)],
        decisions=decisions,
    )


def _why_rejected(run: Rerun, tokens: int) -> str:
    longest = longest_tokens(run.config, run.system)
    if tokens <= longest:
        return f"the admit() of {run.config.policy.name} refused it"
    limit = "the context" if longest == run.system.context_tokens else "HBM"
    return f"it has {tokens:,} tokens, and {limit} allows {longest:,}"


def _parts(times_s: dict[tuple[str, str, int], float]) -> list[Part]:
    return [Part(phase, meanwhile, time_s, index) for (phase, meanwhile, index), time_s in times_s.items()]


def _overlaps(track: Track, r: int) -> Iterator[tuple[Span, Step]]:
    ends_s = [step.end_s for step in track.steps]
    for span in track.lives[r].spans:
        if span.phase == Phase.HELD:  # the request itself is at its decoder by then
            return
        at = bisect_right(ends_s, span.start_s)
        while at < len(track.steps) and track.steps[at].start_s < span.end_s:
            yield span, track.steps[at]
            at += 1


def _split(span: Span, step: Step) -> Iterator[tuple[str, float]]:
    """The time that a phase and a step share, as the step's stall and the rest."""
    stall = "a step stalled by a restore" if span.phase in (*_WAITING, Phase.DECODE) else ""
    parts = (
        (stall, step.start_s, step.compute_start_s),
        (_meanwhile(span, step), step.compute_start_s, step.end_s),
    )
    for meanwhile, start_s, end_s in parts:
        if (time_s := min(end_s, span.end_s) - max(start_s, span.start_s)) > 0:
            yield meanwhile, time_s


def _meanwhile(span: Span, step: Step) -> str:
    if span.phase == Phase.DECODE:
        return "steps shared with prefills" if step.chunks else "steps of decodes only"
    if span.phase not in _WAITING:
        return ""
    if step.start_s < span.start_s:
        return "the step already under way"
    if step.planned_s < span.start_s:
        return "a step that was already planned"
    if span.phase in _QUEUED and (lack := step.lacking.get(_QUEUED[span.phase])):
        return lack
    return "other prefills ran" if step.chunks else "the policy ran no prefill"
