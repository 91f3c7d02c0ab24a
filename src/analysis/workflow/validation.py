"""From the pipeline's `validate` keys to the validation's jobs and folders."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from analysis.validation.design import Design
from analysis.validation.jobs import validation_jobs
from cascade.config.compose import checked, policy_named
from cascade.planning.search import CapacityRule
from cascade.resolve import default_config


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
        plan, *runs = files = [Path(file) for file in (self._plan, *self.summaries)]
        return all(map(Path.exists, files)) and all(r.stat().st_mtime >= plan.stat().st_mtime for r in runs)
