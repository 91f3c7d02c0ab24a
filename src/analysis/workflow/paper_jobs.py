"""The two parts of the study that are no grid. The rest is in conf/experiments."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from analysis.pipeline.jobs.scenario import Scenario
from analysis.pipeline.jobs.sweeps import Run
from analysis.pipeline.store import output_path
from analysis.studies.cascade.characterize import Characterize
from analysis.studies.cascade.design import Design, PlusDesign
from analysis.studies.cascade.plus import PLUS, PUBLISHED, CompareCapacities
from analysis.workflow.planner import Planner, checked_change
from cascade.config.compose import policy_named


def plan_characteristics(planner: Planner, design: Design, study: Mapping[str, Any]) -> str:
    def scenario(model: str, **keys: object) -> Scenario:
        return planner.store.scenario(planner.config_of({"model": model, "policy": "fcfs", **keys}))

    whole: dict[str, Any] = {"trace.fraction": study["headline_fraction"]}
    models = [scenario(model, **whole) for model in study["models"]]
    later = [scenario(m, seed=seed, **whole) for seed in study["headline_seeds"][1:] for m in study["models"]]
    focus = scenario(study["model"], **whole)
    traces = [
        focus.trace if name == study["trace"] else scenario(study["model"], trace=name).trace
        for name in study["traces"]
    ]
    speeds = [float(gb_s) for gb_s in design.sensitivity.get("memory", {}).get("nvme_gb_s", [])]
    key = (models, later, focus, traces, speeds)
    return planner.store.add(Characterize(*key, output=output_path(Characterize, "all", key)))


def plan_comparisons(planner: Planner, design: Design, study: Mapping[str, Any]) -> Iterator[str]:
    """Plan the jobs that compare `cascade_plus` with the other policies, and yield their outputs.

    The studied trace runs at the paper's point. The others are lighter, and take the matched one.
    """
    plus, rule = design.plus, design.capacity
    compared = {focus: list(_compared_policies(plus, focus)) for focus in {True, not plus.all_traces}}
    for model in study["models"]:
        for trace in dict.fromkeys([study["trace"], *(study["traces"] if plus.all_traces else [])]):
            focus = trace == study["trace"]
            where = {"model": model, "trace": trace}
            # It only sets where a search starts, so the first seed's will do.
            points = None if focus else planner.runs([where | {"point": "matched"}])[0].points
            for seed in plus.seeds:
                config = planner.config_of(where | {"seed": seed})
                policies = {
                    name: [
                        Run(planner.store.scenario(checked_change(config, each)), points) for each in options
                    ]
                    for name, options in compared[focus]
                }
                key = (policies, rule, plus.overload)
                output = output_path(CompareCapacities, f"{model}-{trace}-{seed}", key)
                yield planner.store.add(CompareCapacities(*key, output=output))


def _compared_policies(plus: PlusDesign, focus: bool) -> Iterator[tuple[str, list[dict[str, object]]]]:
    """These are as conf/policy has them, whatever the run changes in its studied policy."""
    policy = cache(policy_named)
    budgets = [{"engine.token_budget": tokens} for tokens in plus.token_budgets]
    yield PUBLISHED, [{"policy": policy(PUBLISHED)}]
    yield f"{PUBLISHED}: best budget", [{"policy": policy(PUBLISHED), **budget} for budget in budgets]
    for name in plus.same_router if focus else []:
        routed = {"policy": policy(name), "policy.route_cache_first": True}
        yield f"{name}: best budget, same router", [{**routed, **budget} for budget in budgets]
    yield PLUS, [{"policy": policy(PLUS)}]
    for name, switches in plus.ablations.items() if focus else []:
        changes = {f"policy.{key}": value for key, value in switches.items()}
        yield f"{PLUS}: {name}", [{"policy": policy(PLUS), **changes}]
