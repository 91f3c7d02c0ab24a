"""Sizes one option: a policy on one kind of instance."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import msgspec
import pandas as pd

from cascade.config.schema import Config
from cascade.planning import search
from cascade.planning.idle import idle_misses, simulate_alone
from cascade.planning.search import CapacityTargets, Summary
from cascade.results.slo import Slo
from cascade.sim.system import System
from cascade.simulation import simulate, source_label
from cascade.traces.trace import Trace

_EVIDENCE = ("instances", "speedup", "worst_bin_attainment", "ttft_p99_s", "violation_rate")


class Option(NamedTuple):
    config: Config
    system: System
    price: float | None  # of one GPU for an hour


class Demand(NamedTuple):
    """What every option of a plan is held to."""

    trace: Trace
    slos: Sequence[Slo]
    targets: CapacityTargets
    max_instances: int


class Sizing(msgspec.Struct, frozen=True, kw_only=True):
    """The answers for one option. docs/planning.md describes the fields."""

    policy: str
    hardware: str
    tensor_parallel: int
    min_instances: int | None
    gpus: int | None
    cost_per_hour: float | None
    max_speedup: float | None
    max_qps: float | None
    idle_misses: int | None
    notes: list[str]
    source: str
    simulations: int
    probes: list[dict[str, Any]]


def size(option: Option, demand: Demand, on_simulation: Callable[[], object]) -> tuple[Sizing, pd.DataFrame]:
    """Find an option's highest rate and fewest instances, calling `on_simulation` after each run.

    If no size meets the rule, the table returned holds the requests that miss even on an idle instance.
    """
    config, system, price = option
    instances, speedup, targets = config.cluster.instances, config.load.speedup, demand.targets
    tried: dict[tuple[int, float], Summary] = {}

    def passes(count: int, factor: float) -> bool:
        """`factor` multiplies the rate that was asked for."""
        point = count, speedup * factor
        if point not in tried:
            placed = config.changed({"cluster.instances": count, "load.speedup": point[1]})
            tried[point] = simulate(placed, system, demand.trace, demand.slos).summary
            on_simulation()
        return targets.met_by(tried[point])

    alone = None
    if not passes(instances, 1.0):  # one run then tells whether any search can succeed
        alone = simulate_alone(config, system, demand.trace, demand.slos)
        on_simulation()
    factor = fewest = None
    if alone and not targets.met_by(alone.summary):
        notes = [
            f"No size meets the rule. Even with each request alone, {_shortfall(alone.summary, targets)}."
        ]
    else:
        factor = search.highest_passing_far(lambda f: passes(instances, f), targets.tolerance)
        notes = _rate_notes(list(tried.values()), targets, search.base_rate(config.load))
        guess = math.ceil(instances / factor) if factor else instances
        fewest = search.fewest_passing(
            lambda count: passes(count, 1.0), guess, demand.max_instances, math.ceil(guess / 8)
        )
        if fewest is None:
            shortfall = _shortfall(tried[demand.max_instances, speedup], targets)
            notes.append(
                f"No size up to max_instances={demand.max_instances} meets the rule: there, {shortfall}."
            )

    misses = idle_misses(alone) if alone and fewest is None else None
    gpus = fewest and fewest * config.model.tensor_parallel
    sizing = Sizing(
        policy=config.policy.name,
        hardware=config.hardware.name,
        tensor_parallel=config.model.tensor_parallel,
        min_instances=fewest,
        gpus=gpus,
        cost_per_hour=gpus * price if gpus and price else None,
        max_speedup=factor and speedup * factor,
        max_qps=factor and tried[instances, speedup * factor]["qps"],
        idle_misses=None if misses is None else len(misses),
        notes=notes,
        source=source_label(demand.trace, system),
        simulations=len(tried) + (alone is not None),
        probes=[{key: s[key] for key in _EVIDENCE} | {"passes": targets.met_by(s)} for s in tried.values()],
    )
    return sizing, pd.DataFrame() if misses is None else misses


def _rate_notes(summaries: Sequence[Summary], targets: CapacityTargets, rate: str) -> list[str]:
    """Return what a user should know about a search over multiples of `rate`."""
    passed = [summary for summary in summaries if targets.met_by(summary)]
    if not passed:
        slowest = min(summaries, key=lambda summary: summary["speedup"])
        return [
            f"No rate meets the rule at cluster.instances={slowest['instances']}: "
            f"at {slowest['speedup']:.2g}× {rate}, {_shortfall(slowest, targets)}."
        ]
    fastest = max(passed, key=lambda summary: summary["speedup"])
    if len(passed) == len(summaries):
        return [
            f"Every rate up to {fastest['speedup']:.2g}× meets the rule: the trace is too short to find a limit."
        ]
    if fastest["span_s"] < max(slo["ttft_s"] for slo in fastest["slo"].values()) * 10:
        return [
            f"At the highest rate the trace lasts only {fastest['span_s']:.3g} s, under ten TTFT targets. "
            "Queues have little time to build, so a longer trace would carry less."
        ]
    return []


def _shortfall(summary: Summary, targets: CapacityTargets) -> str:
    if targets.met_by(summary, shedding=True):
        return f"the p99 TTFT is {summary['ttft_p99_s']:.3g} s, over {targets.ttft_p99_s:g} s"
    name, share = min(summary["attainment_by_length"].items(), key=lambda item: item[1])
    return f"{share:.1%} of length bin {name} meet their SLO, under {targets.attainment:.1%}"
