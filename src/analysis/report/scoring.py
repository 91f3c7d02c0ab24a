"""What a claim is, and how it gets its verdict."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

TOLERANCE = 0.15
LEAST_EFFECT = 0.02  # of the claimed effect; anything less is a tie, and has no direction

Evidence = TypeVar("Evidence")  # the results that a study measures its claims on
Span = tuple[float, float]


class Expected(NamedTuple):
    """The paper's figure or range. `neutral` is no effect at all, or else what the paper contrasts it with."""

    low: float
    high: float
    neutral: float


def about(value: float, *, neutral: float) -> Expected:
    return Expected(value, value, neutral)


def at_least(value: float, *, neutral: float) -> Expected:
    return Expected(value, math.inf, neutral)


def at_most(value: float, *, neutral: float) -> Expected:
    return Expected(-math.inf, value, neutral)


class Claim(NamedTuple, Generic[Evidence]):
    id: str
    section: str
    text: str
    expected: Expected
    measure: Callable[[Evidence], Iterable[float]]  # the claim must hold of every value
    point: str = "paper"
    testable: bool = True  # whether the paper gives its setting


def measure(claim: Claim[Evidence], evidence: Evidence) -> Span | None:
    """Return the least and the greatest measured value, or None if the run has nothing to measure."""
    values = [float(value) for value in claim.measure(evidence) if math.isfinite(value)]
    return (min(values), max(values)) if values else None


def verdict(expected: Expected, ours: Span | None) -> str:
    if ours is None:
        return "untestable"
    low, high, neutral = expected
    if low - TOLERANCE * abs(low) <= ours[0] and ours[1] <= high + TOLERANCE * abs(high):
        return "holds"
    nearest = low if neutral <= low else high
    margin = LEAST_EFFECT * abs(nearest - neutral)
    same_side = ours[0] > neutral + margin if neutral <= low else ours[1] < neutral - margin
    return "partly" if same_side else "fails"


class Score(NamedTuple):
    claim: Claim[Any]
    ours: Span | None
    verdict: str
    note: str


def score(claim: Claim[Evidence], evidence: Evidence, alternatives: Sequence[tuple[str, Evidence]]) -> Score:
    """Judge a claim. Each alternative is the evidence under another value of one assumption, with its key."""
    ours = measure(claim, evidence)
    default = verdict(claim.expected, ours if claim.testable else None)
    if default == "untestable":
        return Score(claim, ours, default, "")
    changes: dict[str, set[str]] = {}
    for key, alternative in alternatives:
        other = verdict(claim.expected, measure(claim, alternative))
        if other not in (default, "untestable"):
            changes.setdefault(other, set()).add(key)
    if not changes:
        return Score(claim, ours, default, "")
    others = (f"{other} at another {', '.join(sorted(keys))}" for other, keys in sorted(changes.items()))
    return Score(claim, ours, "depends", f"{default} at our defaults; {'; '.join(others)}")
