"""Size a fleet. For example: cascade plan search=all preset=vllm model.config=Qwen3-32B gpus=[h100,h200]

With `search`, it finds the cheapest fleet that meets the SLOs, and writes a page and the commands that start it.
Without, it finds the fewest instances at load.speedup, and the highest speedup on the GPUs of cluster.instances.
Where turns follow replies, it finds the most sessions in flight, and the fewest instances for load.concurrency.
All GPU types are held to the SLOs of the first.
"""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from analysis.report.planning import draw_plan
from cascade.cli.plan_keys import PlanKeys, Setting, plan_keys
from cascade.cli.plan_search import search
from cascade.cli.printing import describe_setup, print_rule, print_table
from cascade.config import outputs
from cascade.config.compose import key_of, output_folder, policies_named
from cascade.config.schema import Config
from cascade.errors import InputError
from cascade.planning.demand import Demand
from cascade.planning.plan import Plan, make_plan
from cascade.planning.search import base_rate, check_open_loop
from cascade.planning.sessions import plans_sessions, steady_load
from cascade.planning.sizing import Option
from cascade.resolve import resolve, to_config
from cascade.results.slo import class_slos
from cascade.simulation import setup
from cascade.traces.workloads import load_workload
from profiling import footprint
from profiling.caveats import caveats
from profiling.systems import load_system

CONFIG = "plan"

_MISSES = {"size": "exceed the context or HBM", "ttft": "miss TTFT", "tpot": "miss TPOT"}


def main(overrides: list[str]) -> None:
    values, typed = resolve(CONFIG, overrides), set(map(key_of, overrides))
    keys = plan_keys(values, typed)
    settings = _settings(overrides, keys, values)
    first = settings[0].config
    policies = policies_named(keys.policy_names(first.policy), first.policy)
    trace = load_workload(first.trace, first.seed, needs_times=first.load.needs_times)
    trace.print_notes()
    if sessions := plans_sessions(trace, first.load):
        load = {"load": steady_load(first.load, warmup_given="load.warmup_s" in typed)}
        settings = [each._replace(config=each.config.changed(load)) for each in settings]
    else:
        check_open_loop(first)
    out = output_folder(values, outputs.PLAN)
    # Derived SLOs grow with a GPU's slowness, so each GPU's own would flatter the slow ones.
    slos = class_slos(first, load_system(first), trace)
    demand = Demand(trace, slos, keys.capacity, keys.max_instances, sessions)
    if keys.search is not None:
        search(overrides, keys, settings, demand, out)
        return
    options = [
        Option(config, load_system(config), each.price)
        for each in settings
        for config in (each.config.changed({"policy": policy}) for policy in policies)
    ]
    plan = make_plan(options, demand)
    setups = {
        _kind(config): setup(config, load_system(config)) | caveats(config)
        for config in (each.config for each in settings)
    }
    plan.write(out, draw_plan(plan.table(), plan.config, trace.name, sessions).save, setups)
    _print_plan(plan, setups)
    print(f"\nWrote {out / 'plan.json'}, with the figure in {out / 'plan.png'}")
    print("Add search=all to choose the settings too, or search=[] for the commands that start this fleet.")


def _settings(overrides: list[str], keys: PlanKeys, given: dict[str, Any]) -> list[Setting]:
    """Each kind of instance that the user named. What cannot run fails here, before any simulation."""
    if keys.gpus and given["hardware"]["profile"]:
        raise InputError("hardware.profile names the GPU that it measured, so leave out gpus")
    settings: dict[str, Setting] = {}
    columns = keys.one_each("gpus"), keys.one_each("tensor_parallel"), keys.one_each("prices")
    for gpu, width, price in zip(*columns, strict=True):
        changes = [
            f"{key}={value}" for key, value in (("hardware", gpu), ("model.tensor_parallel", width)) if value
        ]
        values = resolve(CONFIG, [*overrides, *changes]) if changes else given
        config = _config(values, keys)
        if not settings or not keys.searches("tensor_parallel"):  # the first gives the SLOs
            footprint.hbm_tokens(config.model, config.hardware, config.served_engine)
        if (kind := _kind(config)) in settings:
            raise InputError(f"gpus lists {kind} twice")
        settings[kind] = Setting(gpu or config.hardware.name, values, config, price)
    return list(settings.values())


def _config(values: dict[str, Any], keys: PlanKeys) -> Config:
    if not keys.searches("prefill") or values["cluster"]["prefill_instances"] != 0:
        return to_config(values)
    # With no prefillers it would warn that nothing reads their keys, which the search does.
    apart = to_config(values | {"cluster": values["cluster"] | {"prefill_instances": 1}})
    return apart.changed({"cluster.prefill_instances": 0})


def _kind(config: Config) -> str:
    return f"{config.model.tensor_parallel} × {config.hardware.name}"


def _print_plan(plan: Plan, setups: dict[str, dict[str, Any]]) -> None:
    config, targets, table = plan.config, plan.demand.targets, plan.table()
    print(
        f"{config.model.name}, trace {plan.demand.trace.name}",
        *(f"{s}." for s in table.source.unique()),
        sep="\n",
    )
    for kind, each in setups.items():
        print(f"{kind}:", "\n  ".join(describe_setup(each)))
    several_widths = table.tensor_parallel.nunique() > 1
    print_rule(targets.attainment, targets.ttft_p99_s, plan.slos())
    print("", *_conditions(config, plan.demand.sessions, several_widths), "", sep="\n")
    shown = ["min_instances", "gpus"] if config.load.concurrency or not plan.demand.sessions else []
    shown += ["cost_per_hour"] if table.cost_per_hour.notna().any() else []
    shown += ["max_concurrency", "session_mean_s"] if plan.demand.sessions else ["max_speedup"]
    shown += ["max_qps", *(["max_qps_per_gpu"] if several_widths else []), "simulations"]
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


def _conditions(config: Config, sessions: bool, several_widths: bool) -> Iterator[str]:
    load, cluster = config.load, config.cluster
    instances = f"cluster.instances={cluster.instances}"
    if several_widths:
        instances = f"{cluster.instances * config.model.tensor_parallel} GPUs for every option"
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
