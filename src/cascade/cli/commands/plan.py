"""Size a cluster. For example: cascade plan policies=[fcfs,cascade] gpus=[gb200,h200] prices=[9,4]

It finds the fewest instances at load.speedup, and the highest speedup on cluster.instances.
Where turns follow replies, it finds the most sessions in flight, and the fewest instances for load.concurrency.
All GPU types are held to the SLOs of the first.
"""

from collections.abc import Iterator
from typing import Annotated, Any, TypeVar

import pandas as pd
from msgspec import Meta

from analysis.report.planning import draw_plan
from cascade.cli.printing import describe_setup, print_table
from cascade.config import outputs
from cascade.config.compose import checked, key_of, output_folder, policies_named
from cascade.config.schema import Config, Count, Positive, Section
from cascade.errors import InputError
from cascade.planning.plan import Plan, make_plan
from cascade.planning.search import CapacityTargets, base_rate, check_open_loop
from cascade.planning.sessions import plans_sessions, steady_load
from cascade.planning.sizing import Demand, Option
from cascade.resolve import resolve, to_config
from cascade.results.slo import class_slos
from cascade.simulation import setup
from cascade.traces.workloads import load_workload
from profiling import footprint
from profiling.caveats import caveats
from profiling.systems import load_system

CONFIG = "plan"
T = TypeVar("T")

_MISSES = {"size": "exceed the context or HBM", "ttft": "miss TTFT", "tpot": "miss TPOT"}


class _Keys(Section, frozen=True):
    capacity: CapacityTargets
    policies: Annotated[list[str], Meta(min_length=1)] | None
    gpus: Annotated[list[str], Meta(min_length=1)] | None
    tensor_parallel: list[Count] | None
    prices: list[Positive] | None
    max_instances: Annotated[int, Meta(ge=1, le=10_000)]


def main(overrides: list[str]) -> None:
    values = resolve(CONFIG, overrides)
    keys = checked({key: values[key] for key in _Keys.__struct_fields__}, _Keys)
    given = to_config(values)
    priced = _priced_configs(overrides, keys, given)
    load = given.load
    trace = load_workload(given.trace, given.seed, needs_times=load.needs_times)
    trace.print_notes()
    if sessions := plans_sessions(trace, load):
        load = steady_load(load, warmup_given="load.warmup_s" in map(key_of, overrides))
    else:
        check_open_loop(given)
    out = output_folder(values, outputs.PLAN)
    options = [Option(config.changed({"load": load}), load_system(config), price) for config, price in priced]
    first = options[0].config
    # Derived SLOs grow with a GPU's slowness, so each GPU's own would flatter the slow ones.
    slos = class_slos(first, options[0].system, trace)
    plan = make_plan(options, Demand(trace, slos, keys.capacity, keys.max_instances, sessions))
    setups = {_kind(config): setup(config, system) | caveats(config) for config, system, _ in options}
    plan.write(out, draw_plan(plan.table(), first, trace.name, sessions).save, setups)
    _print_plan(plan, setups)
    print(f"\nWrote {out / 'plan.json'}, with the figure in {out / 'plan.png'}")


def _priced_configs(overrides: list[str], keys: _Keys, given: Config) -> list[tuple[Config, float | None]]:
    """Each policy on each kind of instance. What cannot run fails here, before any simulation."""
    if keys.gpus and given.hardware.profile:
        raise InputError("hardware.profile names the GPU that it measured, so leave out gpus")
    own = [given.policy.name] if given.policy.path or not keys.policies else []
    policies = policies_named([*(keys.policies or []), *own], given.policy)
    choices = [[f"hardware={name}"] for name in keys.gpus] if keys.gpus else [[]]
    widths = _one_each("tensor_parallel", keys.tensor_parallel, len(choices))
    prices = _one_each("prices", keys.prices, len(choices))
    priced = {}
    for choice, width, price in zip(choices, widths, prices, strict=True):
        changes = [*choice, f"model.tensor_parallel={width}"] if width else choice
        config = to_config(resolve(CONFIG, [*overrides, *changes])) if changes else given
        footprint.hbm_tokens(config.model, config.hardware, config.engine)
        if (kind := _kind(config)) in priced:
            raise InputError(f"gpus lists {kind} twice")
        priced[kind] = [(config.changed({"policy": policy}), price) for policy in policies]
    return [each for group in priced.values() for each in group]


def _kind(config: Config) -> str:
    return f"{config.model.tensor_parallel} × {config.hardware.name}"


def _one_each(key: str, values: list[T] | None, gpus: int) -> list[T] | list[None]:
    if values is not None and len(values) != gpus:
        raise InputError(f"{key} needs one value for each GPU type, which is {gpus}, but has {len(values)}")
    return values or [None] * gpus


def _print_plan(plan: Plan, setups: dict[str, dict[str, Any]]) -> None:
    config, targets, table = plan.config, plan.demand.targets, plan.table()
    print(
        f"{config.model.name}, trace {plan.demand.trace.name}",
        *(f"{s}." for s in table.source.unique()),
        sep="\n",
    )
    for kind, each in setups.items():
        print(f"{kind}:", "\n  ".join(describe_setup(each)))
    print(f"\nEvery length bin must keep {targets.attainment:.1%} within these SLOs, ", end="")
    print(f"and the p99 TTFT be at most {targets.ttft_p99_s:g} s.\n")
    print_table(plan.slos())
    print("", *_conditions(config, plan.demand.sessions), "", sep="\n")
    shown = ["min_instances", "gpus"] if config.load.concurrency or not plan.demand.sessions else []
    shown += ["cost_per_hour"] if table.cost_per_hour.notna().any() else []
    shown += ["max_concurrency", "session_mean_s"] if plan.demand.sessions else ["max_speedup"]
    shown += ["max_qps", "simulations"]
    rows = dict(zip(table.index, plan.sizings, strict=True))
    print_table({key: {name: getattr(sizing, key) for name, sizing in rows.items()} for key in shown})
    for (name, sizing), misses in zip(rows.items(), plan.idle_misses, strict=True):
        if sizing.notes:
            print(f"\n{name}: {' '.join(sizing.notes)}")
        if len(misses):
            print(f"{len(misses):,} requests miss even on an idle instance; idle_misses.csv lists them.")
            _print_misses(misses)
        elif sizing.idle_misses == 0:
            print("No request misses its SLO on an idle instance.")


def _conditions(config: Config, sessions: bool) -> Iterator[str]:
    load, instances = config.load, f"cluster.instances={config.cluster.instances}"
    if not sessions:
        yield f"min_instances is at {load.speedup:g}× {base_rate(load)}, and max_speedup at {instances}."
    else:
        yield f"Sessions are recycled for {load.duration_s:g} s, of which the first {load.warmup_s:g} s are a warm-up."
        yield f"max_concurrency is the most in flight at {instances}, and session_mean_s is at that many."
        if load.concurrency:
            yield f"min_instances is for load.concurrency={load.concurrency}."
        else:
            yield "Give load.concurrency=N to find the fewest instances for N sessions, and their cost."
    if count := config.cluster.prefill_instances:
        yield f"These are decoders. cluster.prefill_instances={count} is fixed, and counts in GPUs and costs."


def _print_misses(misses: pd.DataFrame) -> None:
    group: Any
    for group, rows in misses.groupby(["class", "misses"]):
        first = ", ".join(map(str, rows.request[:3])) + (", ..." if len(rows) > 3 else "")
        lengths = dict.fromkeys(f"{tokens:,}" for tokens in rows.input_tokens.agg(["min", "max"]))
        prompts = f"{' to '.join(lengths)} prompt tokens"
        print(f"  {len(rows):,} of class {group[0]} {_MISSES[group[1]]}, with {prompts} (rows {first})")
