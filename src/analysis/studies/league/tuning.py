"""Finds the token budget and the router with which a policy carries the most."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from cascade.errors import InputError
from cascade.planning.search import CapacityTargets, Summary, fewest_passing

_REACH = 30  # a search stays within this factor of its start; a policy that fails below that has no capacity
_PAST_A_DIP = 1.08  # past a load that fails, the search goes on by this factor...
_DIP_STRAIN = 1.5  # ...until the misses are this many times those allowed


class Option(NamedTuple):
    token_budget: int
    router: str


class Best(NamedTuple):
    option: Option
    load: float  # 0 if no load meets the rule


# From an option and a load to a run's summary. It should remember its answers.
Probe = Callable[[Option, float], Summary]


def capacity(probe: Probe, rule: CapacityTargets, option: Option, start: float) -> Best:
    """The highest load that meets the rule. The strides start small, since most capacities are near `start`.

    A few requests can decide the top length bin, so a load may fail narrowly where far higher ones pass.
    """
    reach = math.ceil(math.log(_REACH, 1 + rule.tolerance))
    loads = [0.0, *(start * (1 + rule.tolerance) ** power for power in range(-reach, reach + 1))]
    stride = math.ceil(math.log(_PAST_A_DIP, 1 + rule.tolerance))

    def fails(at: int) -> bool:
        return not rule.met_by(probe(option, loads[at]))

    def last_passing(low: int, guess: int) -> int:
        count = fewest_passing(lambda count: fails(low + count), guess, len(loads) - 1 - low, 2)
        if count is None:
            raise InputError(
                f"every load up to {loads[-1]:.3g} meets the SLOs; give this setting more requests"
            )
        return low + count - 1

    best = last_passing(0, reach + 1)
    at = best + 1
    while at + stride < len(loads) - 1 and rule.strain(probe(option, loads[at])) < _DIP_STRAIN:
        at += stride
        if not fails(at):
            best = last_passing(at, 1)
            at = best + 1
    return Best(option, loads[best])


def tuned(
    probe: Probe, rule: CapacityTargets, options: Sequence[Option], near: Best, *, full_grid: bool
) -> Best:
    """Start at `near`, and move on until no other option carries more.

    Without `full_grid`, only those are tried that keep either the budget or the router of the best so far.
    """
    best, untried = capacity(probe, rule, *near), [each for each in options if each != near.option]
    while True:
        # An option that fails just above the best so far costs one simulation, and is out.
        load = best.load * (1 + rule.tolerance) or near.load / _REACH
        rivals = [each for each in untried if full_grid or _is_beside(each, best.option)]
        beaten = {each for each in rivals if not rule.met_by(probe(each, load))}
        if beaten == set(rivals):
            return best
        leader = max(
            (each for each in rivals if each not in beaten),
            key=lambda each: probe(each, load)["worst_bin_attainment"],
        )
        untried = [each for each in untried if each not in beaten and each != leader]
        best = capacity(probe, rule, leader, load)


def _is_beside(option: Option, other: Option) -> bool:
    return option.token_budget == other.token_budget or option.router == other.router
