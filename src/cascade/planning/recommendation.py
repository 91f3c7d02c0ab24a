"""From the cheapest fleet to an answer: its best settings, its limits, its margins and its rivals."""

import math
from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

from cascade.planning.cheapest import Outcome, on_workers
from cascade.planning.commands import served_router
from cascade.planning.demand import Demand
from cascade.planning.fleet import Fleet
from cascade.planning.limits import NOTHING_BINDS, Utilization, utilization, what_binds
from cascade.planning.margins import Doubt, doubts, lacks_picker, size_under
from cascade.planning.search import Summary, highest_passing_far
from cascade.planning.sizer import cheapest_of
from cascade.planning.space import Space
from cascade.simulation import simulate
from cascade.sweeps.workers import Workers
from profiling.systems import load_system

_SHORTLIST, _ON_THE_FRONT = 6, 4
_FRONT_SCALES = (1.25, 1.5, 2, 3)
_FREE_FIELDS = ("token_budget", "max_seqs", "router", "policy")  # of a design, which leave its cost alone
_SHOWN = ("worst_bin_attainment", "violation_rate", "ttft_p50_s", "ttft_p90_s", "ttft_p99_s", "tpot_p99_s")


class Run(NamedTuple):
    fleet: Fleet
    summary: Summary
    passes: bool

    def record(self) -> dict[str, Any]:
        """Return the run as plan.json holds it. docs/planning.md describes the keys."""
        fleet, design, summary = self.fleet, self.fleet.design, self.summary
        cost, output_tokens = fleet.cost_per_hour * summary["span_s"] / 3600, summary["output_tokens"]
        return {
            "label": fleet.label,
            "policy": design.policy,
            "hardware": fleet.config.hardware.name,
            "tensor_parallel": design.tensor_parallel,
            "instances": fleet.instances,
            "prefill_instances": fleet.prefill_instances,
            "prefill_tensor_parallel": design.prefill_tensor_parallel or None,
            "token_budget": design.token_budget,
            "max_step_tokens": fleet.config.most_tokens,
            "max_seqs": design.max_seqs,
            "router": design.router,
            "served_router": served_router(fleet.config),
            "dram_gb": design.pools[0],
            "nvme_gb": design.pools[1],
            "gpus": fleet.gpus,
            "cost_per_hour": fleet.cost_per_hour,
            "cost_per_million_tokens": 1e6 * cost / (summary["input_tokens"] + output_tokens),
            "cost_per_million_output_tokens": 1e6 * cost / output_tokens if output_tokens else None,
            "passes": self.passes,
            "attainment": 1 - summary["violation_rate"],
            **{key: summary[key] for key in _SHOWN},
        }


class Recommendation(NamedTuple):
    best: Run
    max_speedup: float | None  # the highest load that it carries
    utilization: dict[str, Utilization]
    binds: str
    advice: str
    changes: list[tuple[str, Run]]  # the best fleet with another value in this one field
    margins: list[tuple[Doubt, Fleet | None]]
    given: Run | None  # the user's own settings, at their cheapest size
    runners_up: list[Run]
    front: list[Run]  # the best fleet and the runners-up, and the leading ones at other sizes


def recommend(outcome: Outcome, space: Space, demand: Demand, workers: Workers) -> Recommendation:
    """`outcome` must hold a fleet."""
    known: dict[tuple[object, ...], Run] = {}

    def runs(fleets: Iterable[Fleet]) -> list[Run]:
        by_key = {(each.design, each.instances, each.prefill_instances): each for each in fleets}
        new = [key for key in by_key if key not in known]
        done = on_workers(workers, partial(_run, demand=demand), [by_key[key] for key in new])
        known.update(zip(new, done, strict=True))
        return [known[key] for key in by_key]

    def merit(run: Run) -> tuple[float, bool, bool, float]:
        fleet = run.fleet
        cost = fleet.cost_per_hour if run.passes else math.inf
        return (
            cost,
            fleet.prefill_instances > 0,
            lacks_picker(fleet.config),
            demand.targets.strain(run.summary),
        )

    def changes_to(fleet: Fleet) -> list[tuple[str, Run]]:
        others = {other: field for field in _FREE_FIELDS for other in space.neighbours(fleet.design, field)}
        if fleet.instances + fleet.prefill_instances == 1:
            others = {other: field for other, field in others.items() if field != "router"}
        size = fleet.instances, fleet.prefill_instances
        return list(
            zip(others.values(), runs(space.fleet(each).sized(*size) for each in others), strict=True)
        )

    # The search stops at the first design that reaches a cost. Another at that cost may have more to spare.
    rivals = sorted(runs(_shortlist(outcome.fleets)), key=merit)
    best = rivals[0]
    while True:
        changes = changes_to(best.fleet)
        if (better := min([best, *(run for _, run in changes)], key=merit)) is best:
            break
        best = better
    fleet = best.fleet
    runners_up = [run for run in rivals if run.fleet.design.family != fleet.design.family]
    leaders = [each.fleet for each in (best, *runners_up)][:_ON_THE_FRONT]
    sizes = runs(each.scaled(count) for each in leaders for count in _front_counts(each.instances, demand))
    smaller = next(iter(runs(_next_smaller(fleet, space, outcome))), None)
    questions = doubts(fleet, demand)
    margins = on_workers(workers, partial(size_under, fleet=fleet, demand=demand), questions)
    given = _given(space, outcome, demand)
    binds, advice = what_binds(fleet, smaller.fleet, smaller.summary, demand) if smaller else NOTHING_BINDS
    return Recommendation(
        best=best,
        max_speedup=None if demand.sessions else _max_speedup(fleet, demand),
        utilization=utilization(fleet, best.summary, demand),
        binds=binds,
        advice=advice,
        changes=changes,
        margins=list(zip(questions, margins, strict=True)),
        given=runs([given])[0] if given else None,
        runners_up=runners_up,
        front=[best, *runners_up, *sizes],
    )


def _shortlist(fleets: list[Fleet]) -> list[Fleet]:
    """The cheapest few, and the cheapest of each GPU type and of each policy. `fleets` is in order of cost."""
    firsts = {name: fleet for fleet in reversed(fleets) for name in (fleet.design.gpu, fleet.design.policy)}
    return [fleet for place, fleet in enumerate(fleets) if place < _SHORTLIST or fleet in firsts.values()]


def _next_smaller(fleet: Fleet, space: Space, outcome: Outcome) -> list[Fleet]:
    """The fleet with one instance fewer, or else the next narrower one that was searched, if there is any."""
    if fleet.instances > 1:
        return [fleet.sized(fleet.instances - 1, fleet.prefill_instances)]
    design = fleet.design
    narrower = (design._replace(tensor_parallel=width) for width in range(design.tensor_parallel - 1, 0, -1))
    searched = [each for each in narrower if each in outcome.designs]
    return [space.fleet(each).sized(1, fleet.prefill_instances) for each in searched[:1]]


def _run(fleet: Fleet, demand: Demand) -> Run:
    summary = simulate(fleet.config, load_system(fleet.config), demand.trace, demand.slos).summary
    return Run(fleet, summary, demand.targets.met_by(summary))


def _front_counts(instances: int, demand: Demand) -> list[int]:
    counts = {instances - 1, instances + 1, *(math.ceil(scale * instances) for scale in _FRONT_SCALES)}
    return sorted(count for count in counts if 1 <= count <= demand.max_instances)


def _given(space: Space, outcome: Outcome, demand: Demand) -> Fleet | None:
    design = space.as_given()
    if design[:2] in outcome.left_out:
        return None
    return cheapest_of([space.fleet(design)], math.inf, demand, "prefill" in space.searched).fleet


def _max_speedup(fleet: Fleet, demand: Demand) -> float | None:
    config, system = fleet.config, load_system(fleet.config)

    def passes(factor: float) -> bool:
        return demand.is_met_by(config.changed({"load.speedup": factor * config.load.speedup}), system)

    factor = highest_passing_far(passes, demand.targets.tolerance)
    return factor and factor * config.load.speedup
