"""From the pipeline's `inferred` keys to the jobs that search for the `inferred` operating point."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from analysis.pipeline.store import Store, output_path
from analysis.studies.cascade.inferred.design import Design, split
from analysis.studies.cascade.inferred.job import InferPoint
from analysis.workflow.settings import is_for_run
from cascade.config.compose import checked, policy_named
from cascade.config.schema import Config
from cascade.resolve import default_config, resolve, to_config


class InferredJobs(NamedTuple):
    """The outputs of the search, and of the wider one."""

    found: str
    extended: str


def plan_inferred(values: Mapping[str, Any], overrides: Sequence[str], store: Store) -> InferredJobs | None:
    """The study is of the paper's setting, so a run with other settings has it only if it names one of its keys."""
    own = dict(values["inferred"])
    enabled = checked(own.pop("enabled"), bool, "inferred.enabled")
    if not enabled or not is_for_run("inferred", overrides, to_config(values)):
        return None
    wider = checked(own.pop("extended"), dict[str, Any], "inferred.extended")
    return InferredJobs(
        _plan(checked(own, Design, "inferred"), store),
        _plan(checked(own | wider, Design, "inferred.extended"), store),
    )


def _plan(design: Design, store: Store) -> str:
    ends = [
        each.at(end) for each in design.unknowns.values() for end in (each.start, each.limit, each.farthest)
    ]
    for values in [*ends, *design.probes.values(), design.cross_check.given if design.cross_check else {}]:
        split(default_config(), values)  # fails now, and not in the job
    by_seed = [
        [store.scenario(_fcfs(model).changed({"seed": seed})) for model in design.models]
        for seed in range(design.seeds)
    ]
    other = store.scenario(_fcfs(design.cross_check.model)) if design.cross_check else None
    parts = design, by_seed, other, [policy_named(name) for name in design.policies]
    return store.add(InferPoint(*parts, output=output_path(InferPoint, "inferred", parts)))


@cache
def _fcfs(model: str) -> Config:
    return to_config(resolve("config", [f"model={model}", "policy=fcfs"]))
