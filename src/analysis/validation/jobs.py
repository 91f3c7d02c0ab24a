"""The validation's jobs in the pipeline."""

from collections.abc import Iterator
from pathlib import Path

from analysis.pipeline.jobs.job import Job, LiveJob
from analysis.validation.design import Design, Trial
from cascade.config.schema import Config, PolicyConfig
from cascade.files import write_json
from cascade.live.server import LiveEngine
from cascade.planning.search import CapacityRule


class ProfileEngine(LiveJob, frozen=True):
    engine: LiveEngine
    seed: int

    def run(self) -> None:
        from profiling.live import profile_engine

        write_json(Path(self.output), profile_engine(self.engine, self.seed, Path(self.output).parent))


class PlanTrials(LiveJob, frozen=True):
    design: Design
    base: Config
    policies: dict[str, PolicyConfig]
    rule: CapacityRule

    def run(self) -> None:
        from analysis.validation.trials import write_plan

        write_plan(Path(self.output).parent, self.design, self.base, self.policies, self.rule)


class RunTrial(LiveJob, frozen=True):
    folder: str
    trial: Trial

    def run(self) -> None:
        from analysis.validation.live import run_trial

        run_trial(Path(self.folder), self.trial)


def validation_jobs(
    folder: Path, design: Design, base: Config, policies: dict[str, PolicyConfig], rule: CapacityRule
) -> Iterator[Job]:
    """Yield the jobs of one validation, in the order in which they run."""
    yield ProfileEngine(design.profile, base.fit.seed, output=f"{folder}/profile.json")
    yield PlanTrials(design, base, policies, rule, output=f"{folder}/plan.json")
    for trial in design.trials():
        yield RunTrial(str(folder), trial, output=f"{folder}/runs/{trial.name}/summary.json")
