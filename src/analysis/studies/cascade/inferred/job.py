"""The job that runs the study."""

from pathlib import Path

from analysis.pipeline.jobs.job import Job
from analysis.pipeline.jobs.scenario import Scenario
from analysis.studies.cascade.inferred.design import Design
from cascade.config.schema import PolicyConfig
from cascade.files import write_json


class InferPoint(Job, frozen=True):
    stage = "inferred"

    design: Design
    by_seed: list[list[Scenario]]  # of each model under FCFS
    cross_check: Scenario | None
    policies: list[PolicyConfig]

    def inputs(self) -> list[str]:
        scenarios = [*(each for models in self.by_seed for each in models), self.cross_check]
        return [file for scenario in scenarios if scenario for file in scenario.files()]

    def run(self) -> None:
        from analysis.studies.cascade.inferred.cluster import PaperCluster
        from analysis.studies.cascade.inferred.study import infer

        by_seed = [list(map(PaperCluster.load, models)) for models in self.by_seed]
        other = PaperCluster.load(self.cross_check) if self.cross_check else None
        write_json(Path(self.output), infer(self.design, by_seed, other, self.policies))
