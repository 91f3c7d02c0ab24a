"""Searches over load and size: the matched operating point, capacity, and the fewest instances."""

import itertools
import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta

from cascade.config.schema import Config, Fraction, LoadConfig, Positive, Section
from cascade.errors import InputError

N = TypeVar("N", int, float)
Summary = Mapping[str, Any]
# From instances and speedup to a run's summary. It should remember its answers.
Probe = Callable[[int, float], Summary]

_STRIDE = 1.5
_MAX_STRIDES = 16
_FAR_STRIDES = 40  # ten million times the rate, since a user's trace may be very sparse
_MAX_INSTANCES = 1024
_MATCH_WITHIN = 0.01
_MATCH_RATE_TOLERANCE = 1e-4
_NEAR_STRIDE, _NEAR_STRIDES = 1.03, 8  # each is the square of the last


class CapacityTargets(Section, frozen=True):
    attainment: Fraction
    ttft_p99_s: Positive
    tolerance: Annotated[float, Meta(ge=1e-6, le=1)]

    def met_by(self, summary: Summary, *, shedding: bool = False) -> bool:
        """Return whether a run meets the targets. With `shedding`, late requests may wait without end."""
        attains = summary["worst_bin_attainment"] >= self.attainment
        return bool(attains and (shedding or summary["ttft_p99_s"] <= self.ttft_p99_s))

    def strain(self, summary: Summary) -> float:
        """Return how much a run uses up of what the targets allow, in whichever of the two that is more."""
        missed = (1 - summary["worst_bin_attainment"]) / max(1 - self.attainment, 1e-9)
        return float(max(missed, (summary["ttft_p99_s"] or 0) / self.ttft_p99_s))


class CapacityRule(CapacityTargets, frozen=True):
    all_traces: bool


class OperatingPoint(msgspec.Struct, frozen=True):
    instances: int
    speedup: float


def check_open_loop(config: Config) -> None:
    """Raise InputError unless `load.speedup` sets the rate of arrivals, as the searches assume."""
    if config.load.concurrency:
        raise InputError(
            "this searches over the rate of arrivals, and under load.concurrency the replies set that; "
            "leave it out to use the trace's times, or give load.rate_rps in its place"
        )
    if config.trace.name == "synthetic" and not config.load.rate_rps:
        raise InputError(
            "this searches over the rate of arrivals, and trace=synthetic has none: set load.rate_rps"
        )


def base_rate(load: LoadConfig) -> str:
    """Return words for the rate that `load.speedup` multiplies."""
    return f"{load.rate_rps:g} requests/s" if load.rate_rps else "the trace's rate"


def matched_point(probe: Probe, instances: int, target: float) -> OperatingPoint:
    """Find the instance count whose violation rate is nearest to `target`, and then the speedup that gives it."""

    def misses(count: int, speedup: float) -> float:
        return float(probe(count, speedup)["violation_rate"])

    low, high = 1, instances
    while high < _MAX_INSTANCES and misses(high, 1.0) >= target:
        low, high = high, 2 * high
    nearest = _bisect(lambda count: misses(count, 1.0) >= target, low, high, _middle_count)
    chosen = min(nearest, key=lambda count: abs(misses(count, 1.0) - target))
    errors: dict[float, float] = {}

    def under_target(speedup: float) -> bool:
        errors[speedup] = abs(misses(chosen, speedup) - target)
        return misses(chosen, speedup) < target

    highest_passing(under_target, _MATCH_RATE_TOLERANCE, lambda: min(errors.values()) <= _MATCH_WITHIN)
    return OperatingPoint(chosen, min(errors, key=errors.__getitem__))


def matched_near(probe: Probe, near: OperatingPoint, target: float) -> OperatingPoint:
    """Find the speedup that gives `target` on the instances of `near`, the matched point of a similar trace."""
    errors: dict[float, float] = {}
    strides = (_NEAR_STRIDE**2**power for power in range(_NEAR_STRIDES))

    def under_target(speedup: float) -> bool:
        errors[speedup] = probe(near.instances, speedup)["violation_rate"] - target
        return errors[speedup] < 0

    def next_speedup(low: float, high: float) -> float | None:
        if not errors:
            return near.speedup
        if min(map(abs, errors.values())) <= _MATCH_WITHIN or high <= low * (1 + _MATCH_RATE_TOLERANCE):
            return None
        if low > 0 and high < math.inf:  # by interpolation, kept from the ends so that the interval shrinks
            share = errors[low] / (errors[low] - errors[high])
            return low + min(max(share, 0.2), 0.8) * (high - low)
        stride = next(strides, None)
        return stride and (low * stride if low else high / stride)

    _bisect(under_target, 0.0, math.inf, next_speedup)
    return OperatingPoint(near.instances, min(errors, key=lambda speedup: abs(errors[speedup])))


def capacity(probe: Probe, instances: int, rule: CapacityTargets, *, shedding: bool) -> float | None:
    """Find the highest speedup that meets the rule. Return None if every speedup tried does, or none."""
    return highest_passing(
        lambda speedup: rule.met_by(probe(instances, speedup), shedding=shedding), rule.tolerance
    )


def fewest_passing(passes: Callable[[int], bool], guess: int, most: int, stride: int) -> int | None:
    """Find the least count from 1 to `most` that passes, or return None if even `most` fails.

    The search leaves `guess`, which is at least 1, in strides that double, until `passes` changes.
    """
    strides = (stride * 2**power for power in itertools.count())

    def next_count(low: int, high: int) -> int | None:
        if low == 0 and high > most:
            return min(guess, most)
        if high > most > low:
            return min(low + next(strides), most)
        if low == 0 and high > 1:
            return max(high - next(strides), 1)
        return _middle_count(low, high)

    _, fewest = _bisect(lambda count: not passes(count), 0, most + 1, next_count)
    return fewest if fewest <= most else None


def highest_passing(
    passes: Callable[[float], bool], tolerance: float, good_enough: Callable[[], bool] = lambda: False
) -> float | None:
    """Find the highest factor that passes, to within the share `tolerance`, or stop once `good_enough()`.

    The search leaves 1 in equal strides until `passes` changes. It returns None if that never happens.
    """

    def next_factor(low: float, high: float) -> float | None:
        if low == 0 and high == math.inf:
            return 1.0
        if good_enough():
            return None
        if low > 0 and high < math.inf:
            return _middle_factor(tolerance, low, high)
        factor = low * _STRIDE if low else high / _STRIDE
        return factor if abs(math.log(factor, _STRIDE)) <= _MAX_STRIDES else None

    low, high = _bisect(passes, 0.0, math.inf, next_factor)
    return low if low > 0 and high < math.inf else None


def highest_passing_far(passes: Callable[[float], bool], tolerance: float) -> float | None:
    """Like `highest_passing`, but its strides grow, so that an answer far from 1, or none, takes few tries."""
    rungs = [_STRIDE**power for power in range(-_MAX_STRIDES, _FAR_STRIDES + 1)]
    failing = fewest_passing(lambda count: not passes(rungs[count - 1]), _MAX_STRIDES + 1, len(rungs), 1)
    if failing is None or failing == 1:
        return None
    return _bisect(passes, rungs[failing - 2], rungs[failing - 1], partial(_middle_factor, tolerance))[0]


def _bisect(is_low: Callable[[N], bool], low: N, high: N, split: Callable[[N, N], N | None]) -> tuple[N, N]:
    """Narrow the interval in which `is_low` turns false, trying the value that `split` gives until that is None."""
    while (value := split(low, high)) is not None:
        low, high = (value, high) if is_low(value) else (low, value)
    return low, high


def _middle_count(low: int, high: int) -> int | None:
    return (low + high) // 2 if high - low > 1 else None


def _middle_factor(tolerance: float, low: float, high: float) -> float | None:
    return math.sqrt(low * high) if high > low * (1 + tolerance) else None
