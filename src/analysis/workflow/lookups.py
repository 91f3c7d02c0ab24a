"""From the pipeline's `lookups` and `retries` keys to the jobs that measure and replay key lookups."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from analysis.pipeline.jobs.job import Job
from analysis.studies.laar.design import FITTED_FILE, LIVE_FOLDER, SUMMARY_FILE, Lookups, Retries
from analysis.studies.laar.jobs import (
    FitLaar,
    MeasureModel,
    RecordRetries,
    ReplayRetries,
)
from cascade.config.compose import CONF, checked, policy_named
from cascade.errors import InputError
from cascade.resolve import default_config


class LookupJobs:
    def __init__(self, values: Mapping[str, Any], run: Path) -> None:
        lookups, design = (
            checked(values["lookups"], Lookups, "lookups"),
            checked(values["retries"], Retries, "retries"),
        )
        self.folder = run / "lookups"
        self.measured = [f"{self.folder}/{_folder_name(model)}/done.log" for model in lookups.models]
        if len(set(self.measured)) < len(self.measured):
            raise InputError("lookups.models has two models whose names end alike")
        self.fitted = f"{self.folder}/{FITTED_FILE}"
        self.recorded = f"{self.folder}/{LIVE_FOLDER}/run.json"
        self.replayed = f"{run}/ttca/{SUMMARY_FILE}"
        self.measurements = Path(design.measurements).expanduser()
        if not self.measurements.exists():  # the committed ones, from any working directory
            self.measurements = CONF.parent / self.measurements
        design = replace(design, measurements=str(self.measurements))
        policies = [policy_named(name) for name in dict.fromkeys(design.open_loop.policies)]
        jobs = [
            *(MeasureModel(lookups, index, output=output) for index, output in enumerate(self.measured)),
            FitLaar(output=self.fitted),
            RecordRetries(design, output=self.recorded),
            ReplayRetries(design, default_config(), policies, output=self.replayed),
        ]
        self.jobs: dict[str, Job] = {job.output: job for job in jobs}


def _folder_name(model: str) -> str:
    return re.sub(r"[^\w.-]", "_", Path(model).name)
