"""From the pipeline's `validate` and `validate_timed` keys to the validations' jobs and folders."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import asdict

from analysis.validation.design import Design
from analysis.validation.jobs import validation_jobs
from analysis.validation.timed.design import TimedDesign
from analysis.validation.timed.jobs import PlanTimedRuns, RecordTimedRuns
from cascade.config.compose import checked, policy_named
from cascade.planning.search import CapacityRule
from cascade.resolve import default_config, resolve, to_config


class Validation:
    def __init__(self, values: Mapping[str, Any], folder: Path, rule: CapacityRule) -> None:
        values = dict(values)
        self.folder = folder
        self.live = checked(values.pop("live"), bool, "validate.live")
        self.committed = Path(checked(values.pop("measurements"), str, "validate.measurements"))
        design = checked(values, Design, "validate")
        policies = {name: policy_named(name) for name in dict.fromkeys(t.policy for t in design.trials())}
        jobs = validation_jobs(folder, design, default_config(), policies, rule)
        self.jobs = {job.output: job for job in jobs}
        _, self._plan, *self.summaries = self.jobs

    def is_complete(self) -> bool:
        """Whether every run has been measured since the plan was made."""
        return _follow(self._plan, self.summaries)


class TimedValidation:
    def __init__(self, values: Mapping[str, Any], folder: Path, rule: CapacityRule) -> None:
        values = dict(values)
        self.folder, self.plan, self.recorded = folder, f"{folder}/plan.json", f"{folder}/recorded.json"
        self.committed = Path(checked(values.pop("measurements"), str, "validate_timed.measurements"))
        self.design = design = checked(values, TimedDesign, "validate_timed")
        keys = {"model": design.model, "hardware": design.hardware, "seed": design.seed}
        keys |= {f"trace.{key}": value for key, value in asdict(design.trace).items()}
        keys["cluster.router"] = design.fleet.router
        base = to_config(resolve("config", [f"{key}={value}" for key, value in keys.items()]))
        policies = {name: policy_named(name) for name in dict.fromkeys(t.policy for t in design.trials())}
        jobs = [
            PlanTimedRuns(design, base, policies, rule, output=self.plan),
            RecordTimedRuns(output=self.recorded),
        ]
        self.jobs = {job.output: job for job in jobs}

    def is_complete(self) -> bool:
        """Whether every run has been measured since the plan was made."""
        return _follow(self.plan, [self.recorded])


def _follow(plan_file: str, run_files: list[str]) -> bool:
    plan, *runs = files = [Path(file) for file in (plan_file, *run_files)]
    return all(map(Path.exists, files)) and all(r.stat().st_mtime >= plan.stat().st_mtime for r in runs)
