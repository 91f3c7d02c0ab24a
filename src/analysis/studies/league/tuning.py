"""Finds the token budget and the router with which a policy carries the most."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from cascade.planning.search import CapacityTargets, Summary, highest_passing

_LEAST_SHARE = 0.05  # of the load at which a search starts; a policy that fails there has no capacity


class Option(NamedTuple):
    token_budget: int
    router: str


class Best(NamedTuple):
    option: Option
    load: float  # 0 if no load meets the rule


# From an option and a load to a run's summary. It should remember its answers.
Probe = Callable[[Option, float], Summary]


def capacity(probe: Probe, rule: CapacityTargets, option: Option, start: float) -> Best:
    def passes(factor: float) -> bool:
        return factor >= _LEAST_SHARE and rule.met_by(probe(option, start * factor))

    return Best(option, start * (highest_passing(passes, rule.tolerance) or 0.0))


def tuned(probe: Probe, rule: CapacityTargets, options: Sequence[Option], near: Best, *, full_grid: bool) -> Best:
    """Start at `near`, and move on until no other option carries more.

    Without `full_grid`, only those are tried that keep either the budget or the router of the best so far.
    """
    best, untried = capacity(probe, rule, *near), [each for each in options if each != near.option]
    while True:
        # An option that fails just above the best so far costs one simulation, and is out.
        load = best.load * (1 + rule.tolerance) or near.load * _LEAST_SHARE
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
