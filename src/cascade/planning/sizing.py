"""Sizes one option: a policy on one kind of instance."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import msgspec
import pandas as pd

from cascade.config.schema import Config
from cascade.planning import search
from cascade.planning.demand import Demand
from cascade.planning.fleet import gpus_of
from cascade.planning.idle import idle_misses, simulate_alone
from cascade.planning.notes import rate_notes, rejection_notes, session_notes, shortfall
from cascade.planning.search import Summary
from cascade.planning.sessions import most_sessions
from cascade.results.sessions import early_turns_note
from cascade.sim.system import System
from cascade.simulation import simulate, source_label

_EVIDENCE = ("instances", "speedup", "worst_bin_attainment", "ttft_p99_s", "violation_rate")
_SESSION_EVIDENCE = ("concurrency", "session_mean_s", "sessions", "sessions_cut", "rejected")


class Option(NamedTuple):
    config: Config
    system: System
    price: float | None  # of one GPU for an hour


class Sizing(msgspec.Struct, frozen=True, kw_only=True):
    """The answers for one option. docs/planning.md describes the fields."""

    policy: str
    hardware: str
    tensor_parallel: int
    min_instances: int | None
    gpus: int | None
    cost_per_hour: float | None
    instances: int
    max_speedup: float | None
    max_qps: float | None
    max_qps_per_gpu: float | None
    max_concurrency: int | None
    session_mean_s: float | None
    idle_misses: int | None
    notes: list[str]
    source: str
    simulations: int
    probes: list[dict[str, Any]]


def on_equal_gpus(options: Sequence[Option]) -> list[Option]:
    """Give every option as many GPUs as the first has, or the next number that all of their widths divide."""
    first, widths = options[0].config, [option.config.model.tensor_parallel for option in options]
    unit = math.lcm(*widths)
    gpus = unit * math.ceil(first.cluster.instances * widths[0] / unit)
    return [
        option._replace(config=option.config.changed({"cluster.instances": gpus // width}))
        for option, width in zip(options, widths, strict=True)
    ]


def size(option: Option, demand: Demand, on_simulation: Callable[[], object]) -> tuple[Sizing, pd.DataFrame]:
    """Find an option's highest load and fewest instances, calling `on_simulation` after each run.

    If no size meets the rule, the table returned holds the requests that miss even on an idle instance.
    """
    config, system, price = option
    instances, targets = config.cluster.instances, demand.targets
    key = "concurrency" if demand.sessions else "speedup"
    asked = getattr(config.load, key)  # a plan for sessions need not ask for any number
    tried: dict[tuple[int, float], Summary] = {}

    def passes(count: int, load: float) -> bool:
        if (count, load) not in tried:
            placed = config.changed({"cluster.instances": count, f"load.{key}": load})
            tried[count, load] = simulate(placed, system, demand.trace, demand.slos).summary
            on_simulation()
        return targets.met_by(tried[count, load])

    # One run tells whether any search can succeed. Sessions always get it, since a duration may cut their long turns.
    alone = None
    if demand.sessions or not passes(instances, asked):
        alone = simulate_alone(config, system, demand.trace, demand.slos)
        on_simulation()
    highest = fewest = None
    if alone and not targets.met_by(alone.summary):
        notes = [
            f"No size meets the rule. Even with each request alone, {shortfall(alone.summary, targets)}."
        ]
    else:
        highest, notes = _highest_load(config, demand, partial(passes, instances), tried.values())
        if asked:
            guess = math.ceil(instances / (highest / asked)) if highest else instances
            fewest = search.fewest_passing(
                lambda count: passes(count, asked), guess, demand.max_instances, math.ceil(guess / 8)
            )
            if fewest is None:
                notes.append(_too_few_note(config, demand, tried[demand.max_instances, asked]))
    if alone and demand.sessions:
        notes += rejection_notes(alone.summary)
    at_highest = tried[instances, highest] if highest else {}
    if fewest and (note := early_turns_note(tried[fewest, asked])):
        notes.append(f"At min_instances, {note}")

    misses = idle_misses(alone) if alone and not (fewest if asked else highest) else None
    gpus = fewest and gpus_of(config.changed({"cluster.instances": fewest}))
    max_qps = at_highest.get("qps")
    evidence = (*_EVIDENCE, *(_SESSION_EVIDENCE if demand.sessions else ()))
    sizing = Sizing(
        policy=config.policy.name,
        hardware=config.hardware.name,
        tensor_parallel=config.model.tensor_parallel,
        min_instances=fewest,
        gpus=gpus,
        cost_per_hour=gpus * price if gpus and price else None,
        instances=instances,
        max_speedup=None if demand.sessions else highest,
        max_qps=max_qps,
        max_qps_per_gpu=max_qps and max_qps / gpus_of(config),
        max_concurrency=at_highest.get("concurrency"),
        session_mean_s=at_highest.get("session_mean_s"),
        idle_misses=None if misses is None else len(misses),
        notes=notes,
        source=source_label(demand.trace, system),
        simulations=len(tried) + (alone is not None),
        probes=[{key: s[key] for key in evidence} | {"passes": targets.met_by(s)} for s in tried.values()],
    )
    return sizing, pd.DataFrame() if misses is None else misses


def _highest_load(
    config: Config, demand: Demand, passes: Callable[[float], bool], tried: Iterable[Summary]
) -> tuple[float | None, list[str]]:
    """The most sessions or the highest speedup, and the notes on the runs that `passes` adds to `tried`."""
    targets, load = demand.targets, config.load
    if demand.sessions:
        most = most_sessions(passes, config.cluster.instances, targets.tolerance)
        return most, session_notes(list(tried), targets)
    factor = search.highest_passing_far(lambda each: passes(load.speedup * each), targets.tolerance)
    return factor and load.speedup * factor, rate_notes(list(tried), targets, search.base_rate(load))


def _too_few_note(config: Config, demand: Demand, largest: Summary) -> str:
    there = shortfall(largest, demand.targets)
    note = f"No size up to max_instances={demand.max_instances} meets the rule: there, {there}."
    if count := config.cluster.prefill_instances:
        note += f" Only decoders were added, so cluster.prefill_instances={count} may be too few."
    return note
