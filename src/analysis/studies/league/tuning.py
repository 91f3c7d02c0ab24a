"""Finds the token budget and the router with which a policy carries the most."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from cascade.errors import InputError
from cascade.planning.search import CapacityTargets, Summary, fewest_passing

_REACH = 30  # a search stays within this factor of its start; a policy that fails below that has no capacity


class Option(NamedTuple):
    token_budget: int
    router: str


class Best(NamedTuple):
    option: Option
    load: float  # 0 if no load meets the rule


# From an option and a load to a run's summary. It should remember its answers.
Probe = Callable[[Option, float], Summary]


def capacity(probe: Probe, rule: CapacityTargets, option: Option, start: float) -> Best:
    """The strides start small, since most capacities are near `start`."""
    reach = math.ceil(math.log(_REACH, 1 + rule.tolerance))
    loads = [0.0, *(start * (1 + rule.tolerance) ** power for power in range(-reach, reach + 1))]
    failing = fewest_passing(
        lambda at: not rule.met_by(probe(option, loads[at])), reach + 1, len(loads) - 1, 2
    )
    if failing is None:
        raise InputError(f"every load up to {loads[-1]:.3g} meets the SLOs; give this setting more requests")
    return Best(option, loads[failing - 1])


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
