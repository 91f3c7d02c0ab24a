"""The fit, and the rule that chooses among fits. Nothing here sees any policy but FCFS."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise

import msgspec

from analysis.report.scoring import verdict
from analysis.studies.cascade.inferred import paper
from analysis.studies.cascade.inferred.cluster import PaperCluster
from analysis.studies.cascade.inferred.design import Design, Unknown

_NEAR = 0.2  # another seed's fit is first looked for within this share of the way from `start`
_MOST_STEPS = 16


class Fit(msgspec.Struct, kw_only=True):
    unknown: str
    model: str
    seed: int
    value: float  # the nearest that was tried, if none reached the target
    reached: bool
    limit: float
    busy_step_ms: float
    modelled_busy_step_ms: float
    past_limit: float  # the factor by which `value` is past `limit`, or 1 if it is plausible
    measures: dict[str, dict[str, float]]  # by policy


def fit(cluster: PaperCluster, name: str, unknown: Unknown, design: Design, near: float | None = None) -> Fit:
    """Find the value at which FCFS misses the design's share. `near` is what another seed gave."""
    start, limit = unknown.start, cluster.number(unknown.key, unknown.limit)
    guesses = [limit] if near is None else [near, *(near + side * _NEAR * (near - start) for side in (-1, 1))]
    value, reached = solve(
        lambda value: cluster.violation_rate(unknown.at(value)), start, unknown.farthest, guesses, design
    )
    is_past = (value - limit) * (unknown.farthest - start) > 0
    return Fit(
        unknown=name,
        model=cluster.model,
        seed=cluster.seed,
        value=value,
        reached=reached,
        limit=limit,
        busy_step_ms=cluster.busy_step_ms(unknown.at(value)),
        modelled_busy_step_ms=cluster.busy_step_ms({}),
        past_limit=max(value / limit, limit / value) if is_past else 1.0,
        measures={"fcfs": cluster.measures(unknown.at(value))},
    )


def solve(
    violation_rate: Callable[[float], float],
    start: float,
    farthest: float,
    guesses: Sequence[float],
    design: Design,
) -> tuple[float, bool]:
    """Return the best value that was tried, and whether it is within the tolerance.

    Violations are taken to rise from `start` to `farthest`. The search begins at the first guess.
    """
    from scipy.special import logit

    errors: dict[float, float] = {}

    @cache
    def excess(value: float) -> float:
        """Zero ends the search. In log odds, the cliff is nearly a straight line."""
        rate = violation_rate(value)
        errors[value] = abs(rate - design.violation_rate)
        odds = float(logit(min(max(rate, 0.03), 0.97)) - logit(design.violation_rate))
        return odds if errors[value] > design.tolerance else 0.0

    low, high = sorted((start, farthest))
    first, *others = (min(max(guess, low), high) for guess in guesses)
    end = start if excess(first) > 0 else farthest
    onward = [each for each in {*others, end} if (each - first) * (end - first) > 0]
    for here, there in pairwise([first, *sorted(onward, reverse=end < first)]):
        if excess(here) == 0:
            break
        if excess(here) * excess(there) < 0:
            _close_in(excess, here, there)
            break
    best = min(errors, key=errors.__getitem__)
    return best, errors[best] <= design.tolerance


def _close_in(excess: Callable[[float], float], here: float, there: float) -> None:
    from scipy.optimize import brentq

    # Speeds and sizes span orders of magnitude, so their logarithm is searched.
    to, back = (math.log, math.exp) if min(here, there) > 0 else (float, float)
    ends = {to(here): here, to(there): there}
    # Values are rounded, so that a printed one gives the same run.
    brentq(lambda x: excess(ends.get(x, float(f"{back(x):.4g}"))), *ends, maxiter=_MOST_STEPS, disp=False)


def fcfs_verdicts(fits: Sequence[Fit]) -> list[str]:
    return [
        verdict(expected, (each.measures["fcfs"][name],) * 2) if name in each.measures["fcfs"] else "fails"
        for each in fits
        for name, expected in paper.expected(each.model, "fcfs").items()
    ]


def is_good(fits: Sequence[Fit]) -> bool:
    """Whether an unknown reaches the target on every model, with none of FCFS's other figures failing."""
    return all(each.reached for each in fits) and "fails" not in fcfs_verdicts(fits)


def choose(fits: dict[str, list[Fit]]) -> str | None:
    """Of the good fits, the least past its limit on any model; then that with the most figures holding."""

    def rank(name: str) -> tuple[float, int]:
        return max(each.past_limit for each in fits[name]), -fcfs_verdicts(fits[name]).count("holds")

    return min((name for name in fits if is_good(fits[name])), key=rank, default=None)
