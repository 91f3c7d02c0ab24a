"""What a claim is, and how it gets its verdict."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from analysis.report.seeds import half_width

BEST_FIRST = ("holds", "partly", "fails")
NOT_RUN = "not run"
TOLERANCE = 0.15
LEAST_EFFECT = 0.02  # of the claimed effect; anything less is a tie, and has no direction

Evidence = TypeVar("Evidence")  # the results that a study measures its claims on
Span = tuple[float, float]


class NotRun(Exception):
    """Raised by evidence that the run has only at a reduced size."""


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
    beside: tuple[str, Callable[[Evidence], Iterable[float]]] | None = (
        None  # a figure that is shown, and not scored
    )


class Measured(NamedTuple):
    """The least and the greatest of a claim's values, each of which is a mean over seeds."""

    mean: Span
    half_widths: Span  # of their intervals, and NaN on one seed
    by_seed: list[Span | None]

    @property
    def interval(self) -> Span | None:
        low, high = self.mean[0] - self.half_widths[0], self.mean[1] + self.half_widths[1]
        return None if math.isnan(low + high) else (low, high)


def measure(values_of: Callable[[Evidence], Iterable[float]], seeds: Sequence[Evidence]) -> Measured | None:
    """Return None if the run has nothing to measure. Every seed must give its values in the same order."""
    by_seed = [
        [float(value) if math.isfinite(value) else math.nan for value in values_of(each)] for each in seeds
    ]
    values = pd.DataFrame(by_seed, dtype=float)
    means = values.mean().dropna()
    if means.empty:
        return None
    low, high = means.index[[int(means.argmin()), int(means.argmax())]]
    spans = [None if np.isnan(each).all() else (np.nanmin(each), np.nanmax(each)) for each in by_seed]
    return Measured(
        (float(means[low]), float(means[high])), (half_width(values[low]), half_width(values[high])), spans
    )


def verdict(expected: Expected, ours: Span | None) -> str:
    if ours is None:
        return "untestable"
    low, high, neutral = expected
    if low - TOLERANCE * abs(low) <= ours[0] and ours[1] <= high + TOLERANCE * abs(high):
        return "holds"
    claimed = abs((low if neutral <= low else high) - neutral)
    return "partly" if _effect(expected, ours) > LEAST_EFFECT * claimed else "fails"


def _effect(expected: Expected, ours: Span) -> float:
    """Return how far the least of our values lies past the neutral one, towards the paper's."""
    return ours[0] - expected.neutral if expected.neutral <= expected.low else expected.neutral - ours[1]


class Score(NamedTuple):
    claim: Claim[Any]
    ours: Measured | None
    of_mean: str  # the verdict on the mean over seeds, at our defaults
    by_seed: list[str]
    elsewhere: dict[str, list[str]]  # each other verdict, and the assumptions under which the mean gets it
    beside: tuple[str, Measured] | None = None
    literal: "Score | None" = None  # of Algorithm 1 as printed

    @property
    def seeds_disagree(self) -> bool:
        """With one another, or with their mean."""
        return len({self.of_mean, *self.by_seed} - {"untestable"}) > 1

    @property
    def at_defaults(self) -> str:
        return "depends" if self.seeds_disagree else self.of_mean

    @property
    def verdict(self) -> str:
        return "depends" if self.elsewhere else self.at_defaults

    @property
    def needs_our_rules(self) -> bool:
        """Whether Algorithm 1 as printed gets a worse verdict, or under half of the effect."""
        if self.of_mean not in ("holds", "partly") or not (self.ours and self.literal and self.literal.ours):
            return False
        ours, printed = (_effect(self.claim.expected, each.mean) for each in (self.ours, self.literal.ours))
        return BEST_FIRST.index(self.literal.of_mean) > BEST_FIRST.index(self.of_mean) or printed < ours / 2


def score(
    claim: Claim[Evidence],
    seeds: Sequence[Evidence],
    alternatives: Sequence[tuple[str, Sequence[Evidence]]] = (),
) -> Score:
    """Judge a claim on each seed's evidence.

    An alternative is an assumption's key, and the evidence of the first few seeds under another of its values.
    """
    try:
        ours = measure(claim.measure, seeds)
        other = claim.beside and measure(claim.beside[1], seeds)
    except NotRun:
        return Score(claim, None, NOT_RUN, [], {})
    beside = (claim.beside[0], other) if claim.beside and other else None
    if ours is None or not claim.testable:
        return Score(claim, ours, "untestable", [], {}, beside)

    def of_mean(evidence: Sequence[Evidence]) -> str:
        found = measure(claim.measure, evidence)
        return verdict(claim.expected, found and found.mean)

    default = verdict(claim.expected, ours.mean)
    elsewhere: dict[str, set[str]] = {}
    for key, changed in alternatives:
        # On fewer seeds, a change is the assumption's only if those seeds alone do not give it too.
        if (found := of_mean(changed)) not in (default, "untestable") and found != of_mean(
            seeds[: len(changed)]
        ):
            elsewhere.setdefault(found, set()).add(key)
    by_seed = [verdict(claim.expected, each) for each in ours.by_seed]
    return Score(
        claim, ours, default, by_seed, {name: sorted(elsewhere[name]) for name in sorted(elsewhere)}, beside
    )
