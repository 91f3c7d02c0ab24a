"""The jobs that sample kernel times, and fit the step time to them."""

from pathlib import Path

from analysis.pipeline.jobs.job import Job
from cascade.config.schema import Config
from cascade.files import read_json, write_json
from profiling.profile import Profile
from profiling.step_times import linear_step_time


class SampleKernels(Job, frozen=True):
    stage = "profiles"

    config: Config

    def run(self) -> None:
        from profiling.kernels import sample_kernels

        profile = sample_kernels(self.config.model, self.config.hardware, self.config.fit.seed)
        write_json(Path(self.output), profile)


class FitStepTime(Job, frozen=True):
    stage = "step_times"

    config: Config
    profile: str | None  # linear hardware has none

    def inputs(self) -> list[str]:
        return [self.profile] if self.profile else []

    def run(self) -> None:
        from profiling.step_fit import fit_step_time

        if self.profile:
            step_time = fit_step_time(read_json(Path(self.profile), Profile))
        else:
            step_time = linear_step_time(self.config.hardware)
        write_json(Path(self.output), step_time)
