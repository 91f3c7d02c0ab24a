"""Finds the cheapest size of a design, with as few simulations as the bounds allow."""

import bisect
import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from cascade.planning.bound import instances_bound
from cascade.planning.demand import Demand
from cascade.planning.fleet import Design, Fleet
from cascade.planning.idle import simulate_alone
from cascade.planning.search import fewest_passing
from cascade.sim.system import System
from profiling.systems import assemble, load_step_time, load_system


class Found(NamedTuple):
    fleet: Fleet | None
    counts: Counter[str]  # of `simulations`, and of designs that were `priced_out`, `bounded` or `simulated`


def cheapest_of(fleets: Sequence[Fleet], ceiling: float, demand: Demand, splits: bool) -> Found:
    """Find the cheapest size of any of these designs that meets the demand and costs less than `ceiling`.

    With `splits`, the number of prefillers is searched too. The one assumption is that a fleet which fails
    also fails with fewer instances.
    """
    sizer = _Sizer(ceiling, demand, splits)
    for fleet in fleets:
        sizer.counts[sizer.try_design(fleet)] += 1
    return Found(sizer.best, sizer.counts)


class _Sizer:
    """It keeps the cheapest fleet so far, whose cost is then the ceiling for the rest."""

    def __init__(self, ceiling: float, demand: Demand, splits: bool) -> None:
        self.ceiling, self.demand, self.splits = ceiling, demand, splits
        self.best: Fleet | None = None
        self.counts = Counter[str]()
        # These are by the design without its router, on which they do not depend.
        self._bounds: dict[Design, int] = {}
        self._systems: dict[Design, System] = {}
        self._possible: dict[Design, bool] = {}
        self._verdicts: dict[tuple[Design, int, int], bool] = {}

    def try_design(self, fleet: Fleet) -> str:
        """Look for a size under the ceiling, and return what it took to settle that."""
        prefillers, most = fleet.prefill_instances, self.demand.max_instances
        splits = self.splits and prefillers > 0
        if not (affordable := self._affordable(fleet, prefillers)):
            return "priced_out"
        if affordable < (least := self._least(fleet)):
            return "bounded"
        if self.ceiling == math.inf:
            if not self._is_possible(fleet):
                return "simulated"

            def size(count: int) -> tuple[int, int]:
                return count, count if splits else prefillers

            count = fewest_passing(lambda count: self._passes(fleet, *size(count)), least, most, 1)
            if count is None:
                return "simulated"
            self._keep(fleet.sized(*size(count)))
        self._try_prefillers(fleet, prefillers, most if splits else prefillers)
        return "simulated"

    def _try_prefillers(self, fleet: Fleet, low: int, high: int) -> None:
        """Try each number of prefillers from `low` to `high`, with the decoders that the ceiling leaves."""
        least = self._least(fleet)
        counts = range(low, high + 1)
        high = low + bisect.bisect_left(counts, self.ceiling, key=lambda each: fleet.cost_of(least, each)) - 1
        most = self._affordable(fleet, low)
        # This fleet has as many of both kinds as any in the range, so if it fails they all do.
        if high < low or not self._passes(fleet, most, high):
            return
        if low < high:
            self._try_prefillers(fleet, low, (low + high) // 2)
            self._try_prefillers(fleet, (low + high) // 2 + 1, high)
        elif count := fewest_passing(lambda count: self._passes(fleet, count, low), most, most, 1):
            self._keep(fleet.sized(count, low))

    def _keep(self, fleet: Fleet) -> None:
        self.best, self.ceiling = fleet, fleet.cost_per_hour

    def _affordable(self, fleet: Fleet, prefillers: int) -> int:
        """The most instances that cost less than the ceiling beside these prefillers."""
        counts = range(1, self.demand.max_instances + 1)
        return bisect.bisect_left(counts, self.ceiling, key=lambda count: fleet.cost_of(count, prefillers))

    def _least(self, fleet: Fleet) -> int:
        if (key := _unrouted(fleet)) not in self._bounds:
            unfitted = assemble(fleet.config, load_step_time(fleet.config))  # a fit takes several simulations
            self._bounds[key] = instances_bound(fleet.config, unfitted, self.demand)
        return self._bounds[key]

    def _system(self, fleet: Fleet) -> System:
        if (key := _unrouted(fleet)) not in self._systems:
            self._systems[key] = load_system(fleet.config)
        return self._systems[key]

    def _is_possible(self, fleet: Fleet) -> bool:
        """Whether the targets are met with each request alone. It saves growing a hopeless fleet to the limit."""
        if (key := _unrouted(fleet)) not in self._possible:
            alone = simulate_alone(fleet.config, self._system(fleet), self.demand.trace, self.demand.slos)
            self._possible[key] = self.demand.targets.met_by(alone.summary)
            self.counts["simulations"] += 1
        return self._possible[key]

    def _passes(self, fleet: Fleet, instances: int, prefillers: int) -> bool:
        if instances < self._least(fleet):
            return False
        is_lone = instances + prefillers == 1
        if (
            key := (_unrouted(fleet) if is_lone else fleet.design, instances, prefillers)
        ) not in self._verdicts:
            config = fleet.sized(instances, prefillers).config
            self._verdicts[key] = self.demand.is_met_by(config, self._system(fleet))
            self.counts["simulations"] += 1
        return self._verdicts[key]


def _unrouted(fleet: Fleet) -> Design:
    return fleet.design._replace(router="")
