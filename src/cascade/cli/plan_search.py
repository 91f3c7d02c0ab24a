"""`cascade plan search=...`: from its keys to a question, and its answer in the terminal."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from analysis.report.plan_page import write_plan_page
from cascade.cli.plan_keys import PlanKeys, Setting
from cascade.cli.printing import describe_setup, print_rule, print_table
from cascade.config.compose import choices_of, key_of, policies_named, to_override
from cascade.config.schema import Config
from cascade.errors import InputError
from cascade.planning.answer import Content, Question, answer
from cascade.planning.bound import repeats_prefixes
from cascade.planning.commands import checkpoint_of
from cascade.planning.demand import Demand
from cascade.planning.fleet import Fleet, Prices
from cascade.planning.plan import PAGE
from cascade.planning.space import DIMENSIONS, Gpu, Space
from cascade.results.slo import Slo, by_name
from cascade.traces import names

_OWN_SECTIONS = ("trace", "model", "slo")


def search(overrides: list[str], keys: PlanKeys, settings: list[Setting], demand: Demand, out: Path) -> None:
    """`settings` has one for each of `gpus`."""
    plan = answer(_question(overrides, keys, settings, demand), keys.workers, out, write_plan_page)
    if plan["best"]:
        _print_answer(plan)
        print(f"\nWrote {out / PAGE}. Beside it are plan.json, scheduler.json and the commands as scripts.")
    else:
        print(*plan["search"]["left_out"], *plan["notes"], f"Wrote {out / 'plan.json'}", sep="\n")


def _question(overrides: list[str], keys: PlanKeys, settings: list[Setting], demand: Demand) -> Question:
    first, typed = settings[0].config, set(map(key_of, overrides))
    if demand.sessions and not first.load.concurrency:
        raise InputError("a search needs the load to plan for: give load.concurrency, the sessions in flight")
    searched, assumptions = [each for each in DIMENSIONS if keys.searches(each)], []
    changes: dict[str, object] = {"load": first.load}
    if "cluster.instances" in typed:
        assumptions.append("The search finds the size itself, so it did not read cluster.instances.")
    if first.hardware.profile and "tensor_parallel" in searched:
        searched.remove("tensor_parallel")
        assumptions.append("The width was not searched, since hardware.profile times only one.")
    if "pools" in searched and not repeats_prefixes(demand.trace):
        searched.remove("pools")
        no_pools = {"memory.dram_gb": 0.0, "memory.nvme_gb": 0.0}
        settings = [each._replace(config=each.config.changed(no_pools)) for each in settings]
        assumptions.append("No prompt of the trace repeats a prefix, so the fleets have no pools.")
    elif "pools" in searched and "memory.pools" not in typed:
        changes["memory.pools"] = "local"  # as the connector of the command has them
    prices_pools = "pools" in searched or any(key.startswith("pool_prices") for key in typed)

    names_policy = keys.policies or any(key.partition(".")[0] == "policy" for key in typed)
    others = [] if names_policy or keys.search != "all" else keys.grid.policies
    policies = policies_named([*keys.policy_names(first.policy), *others], first.policy)
    gpus = [Gpu(each.name, each.values, each.config, _prices(keys, each, prices_pools)) for each in settings]
    space = Space(gpus, policies, keys.grid, searched, changes)
    assumptions += _price_notes(keys, gpus, typed, prices_pools)
    if not _has_slos(first):
        assumptions.append(
            "Where you gave no SLO, it is the paper's or a multiple of an idle instance's time. "
            "Give slo.ttft_s and slo.tpot_s to plan for yours."
        )

    simulation = [each for each in overrides if _section(each) not in (*PlanKeys.__struct_fields__, "out")]
    own = [each for each in simulation if _section(each) in _OWN_SECTIONS]
    rest = [each for each in simulation if _section(each) not in _OWN_SECTIONS]
    checkpoint = keys.checkpoint or checkpoint_of(first.model.name, settings[0].values["model"]["config"])
    overrides_of = partial(_overrides, rest, space, demand, bool(keys.gpus))
    return Question(space, demand, checkpoint, own, overrides_of, assumptions)


def _prices(keys: PlanKeys, setting: Setting, with_pools: bool) -> Prices:
    assumed = keys.assumed_prices.get(str(setting.config.hardware.gpu), keys.assumed_prices["other"])
    pools = (keys.pool_prices.dram_gb, keys.pool_prices.nvme_gb) if with_pools else ()
    return Prices(setting.price or assumed, *pools)


def _price_notes(keys: PlanKeys, gpus: Sequence[Gpu], typed: set[str], with_pools: bool) -> Iterator[str]:
    each = ", ".join(dict.fromkeys(f"{gpu.prices.gpu:g} for {gpu.name}" for gpu in gpus))
    origin = "as you gave it" if keys.prices else "assumed, in US dollars; give your own with prices=[...]"
    yield f"The price of a GPU for an hour is {each} ({origin})."
    if with_pools:
        is_own = {"pool_prices.dram_gb", "pool_prices.nvme_gb"} <= typed
        origin = "as you gave it" if is_own else "assumed, in US dollars, unless you set pool_prices"
        dram, nvme = keys.pool_prices.dram_gb, keys.pool_prices.nvme_gb
        yield f"The price of a GB for an hour is {dram:g} in a DRAM pool and {nvme:g} on NVMe ({origin})."
    else:
        yield "Nothing but the GPUs is priced."


def _overrides(rest: list[str], space: Space, demand: Demand, chooses_gpu: bool, fleet: Fleet) -> list[str]:
    """The keys that simulate this fleet. `rest` holds the user's, other than for trace, model and SLOs."""
    config, given = fleet.config, space.gpus[0].config
    chosen: dict[str, object] = {"hardware": fleet.design.gpu} if chooses_gpu else {}
    if config.policy != given.policy:
        rest = [each for each in rest if _section(each) != "policy"]
    if config.policy.name in choices_of("policy") and not any(_section(each) == "policy" for each in rest):
        chosen["policy"] = config.policy.name
    chosen |= space.keys(fleet.design) | {key: value for key, value in space.changes.items() if key != "load"}
    chosen |= {"cluster.instances": fleet.instances, "cluster.prefill_instances": fleet.prefill_instances}
    if demand.sessions:
        chosen |= {"load.duration_s": config.load.duration_s, "load.warmup_s": config.load.warmup_s}
    # Derived SLOs would follow the new GPU and budget.
    slos = by_name(demand.slos, demand.trace)
    for key in (key for key in Slo._fields if not isinstance(getattr(given.slo, key), float)):
        chosen[f"slo.{key}"] = _by_class(slos, key, getattr(given.slo, key) or {})
    kept = [_repeatable(each) for each in rest if key_of(each) not in chosen]
    return [*kept, *(_repeatable(to_override(key, value)) for key, value in chosen.items())]


def _by_class(slos: Mapping[str, Mapping[str, float]], key: str, typed: Mapping[str, float]) -> object:
    """One target for all classes if they agree. Otherwise each has its own, under the name that the user gave it."""
    targets = {name: slo[key] for name, slo in slos.items()}
    if len(set(targets.values())) == 1 and not typed:
        return next(iter(targets.values()))
    spelling = {names.key(name): name for name in typed}
    return {spelling.get(names.key(name), names.key(name)): value for name, value in targets.items()}


def _repeatable(override: str) -> str:
    """Hydra refuses to add a name twice, or to set a mapping that has new names, unless ++ allows both."""
    key, _, value = override.partition("=")
    adds = (key.startswith("+") and "." in key) or (key.startswith("slo.") and value.startswith("{"))
    return f"++{override.lstrip('+')}" if adds else override


def _has_slos(config: Config) -> bool:
    return isinstance(config.slo.ttft_s, float) and isinstance(config.slo.tpot_s, float)


def _section(override: str) -> str:
    return key_of(override).partition(".")[0]


def _print_answer(plan: Content) -> None:
    best, targets = plan["best"], plan["capacity"]
    print(f"{plan['config'].model.name}, trace {plan['trace']}", f"{best['source']}.", sep="\n")
    print(*plan["assumptions"], *(f"Left out: {each}." for each in plan["search"]["left_out"]), sep="\n")
    print_rule(targets.attainment, targets.ttft_p99_s, plan["slo"])
    print(
        f"\nThe cheapest of {plan['search']['designs']:,} designs, and its rivals (instances × GPUs of each):\n"
    )
    rows: dict[str, Any] = {each["label"]: each for each in plan["options"]}
    if plan["given"]:
        rows[f"as given: {plan['given']['label']}"] = plan["given"]
    shown = ("gpus", "cost_per_hour", "token_budget", "max_seqs", "worst_bin_attainment", "ttft_p99_s")
    print_table({key: {name: each[key] for name, each in rows.items()} for key in shown})
    print("", *describe_setup(best["setup"]), f"{best['binds']} {best['advice']}", sep="\n")
    for each in plan["margins"]:
        size = (
            f"{each['gpus']} GPUs, at {each['cost_per_hour']:,.2f} an hour"
            if each["gpus"]
            else "no size will do"
        )
        print(f"{each['label']}: {size}.")
    print(
        f"\nStart {best['instances']} of these, each with its own --port and GPUs:\n  {best['vllm_command']}"
    )
    if command := best["prefill_vllm_command"]:
        print(f"and {best['prefill_instances']} of these:\n  {command}")
    if best["router_command"] and best["instances"] > 1:
        print(f"and in front of them:\n  {best['router_command']}")
    again = shlex.join(["cascade", "simulate", *plan["own_keys"], *best["overrides"]])
    print(f"To simulate it again:\n  {again}", *plan["notes"], sep="\n")
