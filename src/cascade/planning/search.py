"""Searches over load and size: the matched operating point, capacity, and the fewest instances."""

import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from cascade.config.schema import Fraction, Positive, Section

Summary = Mapping[str, Any]
# From instances and speedup to a run's summary. It should remember its answers.
Probe = Callable[[int, float], Summary]

_STRIDE = 1.5
_MAX_STRIDES = 16
_FAR_STRIDES = 40  # ten million times the rate, since a user's trace may be very sparse
_MAX_INSTANCES = 1024
_MATCH_WITHIN = 0.01
_MATCH_RATE_TOLERANCE = 1e-4


class CapacityTargets(Section, frozen=True):
    attainment: Fraction
    ttft_p99_s: Positive
    tolerance: Annotated[float, Meta(ge=1e-6, le=1)]

    def met_by(self, summary: Summary, *, shedding: bool = False) -> bool:
        """With `shedding`, late requests may wait without end."""
        attains = summary["worst_bin_attainment"] >= self.attainment
        return bool(attains and (shedding or summary["ttft_p99_s"] <= self.ttft_p99_s))


class CapacityRule(CapacityTargets, frozen=True):
    all_traces: bool


class OperatingPoint(msgspec.Struct, frozen=True):
    instances: int
    speedup: float


def matched_point(probe: Probe, instances: int, target: float) -> OperatingPoint:
    """The instance count that comes nearest to missing `target`, and then the rate that misses just that."""

    def misses(count: int, speedup: float) -> float:
        return float(probe(count, speedup)["violation_rate"])

    low, high = 1, instances
    while high < _MAX_INSTANCES and misses(high, 1.0) >= target:
        low, high = high, 2 * high
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if misses(middle, 1.0) >= target else (low, middle)

    chosen = min((low, high), key=lambda count: abs(misses(count, 1.0) - target))
    errors: dict[float, float] = {}

    def under_target(speedup: float) -> bool:
        errors[speedup] = abs(misses(chosen, speedup) - target)
        return misses(chosen, speedup) < target

    highest_passing(under_target, _MATCH_RATE_TOLERANCE, lambda: min(errors.values()) <= _MATCH_WITHIN)
    return OperatingPoint(chosen, min(errors, key=errors.__getitem__))


def capacity(probe: Probe, instances: int, rule: CapacityTargets, *, shedding: bool) -> float | None:
    """The highest speedup that meets the rule, or None."""
    return highest_passing(
        lambda speedup: rule.met_by(probe(instances, speedup), shedding=shedding), rule.tolerance
    )


def fewest_passing(passes: Callable[[int], bool], guess: int, most: int, stride: int) -> int | None:
    """Stride ever further from `guess` until `passes` changes, then bisect. None if even `most` fails."""
    low, high = 0, most + 1
    count = min(guess, most)
    while high - low > 1:
        low, high = (low, count) if passes(count) else (count, high)
        if high > most:
            count = min(low + stride, most)
        elif low == 0:
            count = max(high - stride, 1)
        else:
            count = (low + high) // 2
        stride *= 2
    return high if high <= most else None


def highest_passing_far(passes: Callable[[float], bool], tolerance: float) -> float | None:
    """As `highest_passing`, but its strides grow, so that an answer far from 1, or none, takes few tries."""
    rungs = [_STRIDE**power for power in range(-_MAX_STRIDES, _FAR_STRIDES + 1)]
    failing = fewest_passing(lambda count: not passes(rungs[count - 1]), _MAX_STRIDES + 1, len(rungs), 1)
    if failing is None or failing == 1:
        return None
    low, high = rungs[failing - 2 : failing]
    while high > low * (1 + tolerance):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if passes(middle) else (low, middle)
    return low


def highest_passing(
    passes: Callable[[float], bool], tolerance: float, good_enough: Callable[[], bool] = lambda: False
) -> float | None:
    """Stride from 1 until `passes` changes, then bisect. None if it never changes."""
    low, high = 0.0, math.inf
    value = 1.0
    while abs(math.log(value, _STRIDE)) <= _MAX_STRIDES:
        low, high = (value, high) if passes(value) else (low, value)
        if high <= low * (1 + tolerance) or good_enough():
            return low
        if high == math.inf:
            value = low * _STRIDE
        elif low == 0:
            value = high / _STRIDE
        else:
            value = math.sqrt(low * high)
    return None
