"""The timed validation's jobs in the pipeline."""

from pathlib import Path

from analysis.pipeline.jobs.job import LiveJob
from analysis.validation.timed.design import TimedDesign
from cascade.config.schema import Config, PolicyConfig
from cascade.files import FORMAT_VERSION, write_json
from cascade.planning.search import CapacityRule


class PlanTimedRuns(LiveJob, frozen=True):
    design: TimedDesign
    base: Config
    policies: dict[str, PolicyConfig]
    rule: CapacityRule

    def run(self) -> None:
        from analysis.validation.timed.plan import write_plan

        write_plan(Path(self.output).parent, self.design, self.base, self.policies, self.rule)


class RecordTimedRuns(LiveJob, frozen=True):
    """Its output only marks a whole recording. Snakemake would delete the runs too, if they were outputs."""

    def run(self) -> None:
        from analysis.validation.timed.record import record

        record(Path(self.output).parent)
        write_json(Path(self.output), {"format_version": FORMAT_VERSION})
