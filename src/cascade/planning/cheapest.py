"""The search for the cheapest fleet, on all cores. Its answer does not depend on how many there are."""

import math
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

from tqdm import tqdm

from cascade.config.schema import Config
from cascade.errors import InputError
from cascade.planning.demand import Demand
from cascade.planning.fleet import Design, Fleet
from cascade.planning.sizer import cheapest_of
from cascade.planning.space import Space
from cascade.sim.engine import load_code
from cascade.sweeps.workers import Failure, Workers
from profiling.systems import load_system

Task = TypeVar("Task")
Value = TypeVar("Value")
Kind = tuple[str, int]


class Outcome(NamedTuple):
    fleets: list[Fleet]  # the cheapest found of each family, cheapest first
    designs: list[Design]  # all that were searched
    counts: Counter[str]  # as in `sizer.Found`
    left_out: dict[Kind, str]  # the kinds of instance that cannot run, and why


def find_cheapest(space: Space, demand: Demand, workers: Workers) -> Outcome:
    """Size a few designs of each family, and then ask of every design whether it can cost less than the best."""
    for policy in space.policies.values():
        load_code(policy)  # or each worker would compile it
    left_out = _unusable(space, workers)
    by_kind = {
        kind: [
            each for each in space.designs(kind) if (kind[0], each.prefill_tensor_parallel) not in left_out
        ]
        for kind in space.kinds
        if kind not in left_out
    }
    designs = [design for group in by_kind.values() for design in group]
    if not designs:
        raise InputError(next(iter(left_out.values())))
    best: dict[Hashable, Fleet] = {}

    def run(groups: list[list[Design]], ceiling: float, progress: Callable[[int], object]) -> Counter[str]:
        work = partial(cheapest_of, ceiling=ceiling, demand=demand, splits="prefill" in space.searched)
        tasks, counts = [[space.fleet(design) for design in group] for group in groups], Counter[str]()
        for task, found in zip(tasks, on_workers(workers, work, tasks), strict=True):
            counts += found.counts
            if (fleet := found.fleet) and _rank(fleet) < _rank(best.get(fleet.design.family)):
                best[fleet.design.family] = fleet
            progress(len(task))
        return counts

    firsts = [_first_tries(family) for family in _grouped(designs, lambda design: design.family)]
    with tqdm(desc="sizing", total=sum(map(len, firsts)), unit=" designs", disable=None) as bar:
        counts = Counter(simulations=run(firsts, math.inf, bar.update)["simulations"])

    def cheapest(kinds: Iterable[Kind]) -> Fleet | None:
        return min((each for each in best.values() if each.design[:2] in kinds), key=_rank, default=None)

    with tqdm(desc="searching", total=len(designs), unit=" designs", disable=None) as bar:
        # The likeliest kind goes first, since a lower ceiling spares the others their simulations.
        for kind in sorted(by_kind, key=lambda kind: _rank(cheapest([kind]))):
            # A task's designs share their fits, which no two workers then make at once.
            groups = _grouped(by_kind[kind], lambda design: design._replace(policy="", router=""))
            counts += run(groups, _rank(cheapest(by_kind))[0], bar.update)
            fleet = cheapest(by_kind)
            so_far = f"{fleet.label}, at {fleet.cost_per_hour:,.2f} an hour" if fleet else "none"
            bar.write(f"Searched {kind[0]} at width {kind[1]}. The cheapest so far: {so_far}.", sys.stderr)
    return Outcome(sorted(best.values(), key=_rank), designs, counts, left_out)


def on_workers(workers: Workers, work: Callable[[Task], Value], tasks: Sequence[Task]) -> Iterator[Value]:
    """Yield each task's value in order, or raise InputError at the first that fails."""
    for value in workers.map(work, tasks):
        if isinstance(value, Failure):
            raise InputError(value.reason.replace("sweep.workers", "workers"))
        yield value


def _unusable(space: Space, workers: Workers) -> dict[Kind, str]:
    """Fit each kind's step time, and return why some cannot run: the weights may not fit, or the heads not split."""
    configs = [
        space.fleet(space.given(kind)._replace(prefill_tensor_parallel=0)).config for kind in space.kinds
    ]
    fitted = tqdm(
        on_workers(workers, _refusal, configs), "fitting", len(configs), unit=" kinds", disable=None
    )
    return {kind: reason for kind, reason in zip(space.kinds, fitted, strict=True) if reason}


def _refusal(config: Config) -> str | None:
    try:
        load_system(config)
    except InputError as error:
        return str(error)
    return None


def _first_tries(family: list[Design]) -> list[Design]:
    """The family's first design at each token budget and with each size of pools, which matter most."""
    first = family[0]
    groups = _grouped(family, lambda design: (design.token_budget, design.pools))
    tries = [group[0] for group in groups]
    return [each for each in tries if each.token_budget == first.token_budget or each.pools == first.pools]


def _rank(fleet: Fleet | None) -> tuple[float, bool]:
    """At equal cost, co-located instances are the simpler to run."""
    return (fleet.cost_per_hour, fleet.prefill_instances > 0) if fleet else (math.inf, True)


def _grouped(designs: Iterable[Design], key: Callable[[Design], Hashable]) -> list[list[Design]]:
    groups = defaultdict(list)
    for design in designs:
        groups[key(design)].append(design)
    return list(groups.values())
