"""The job that computes the data of Tables I to III, and of Figures 4 and 7."""

from pathlib import Path

from analysis.pipeline.jobs.job import Job
from analysis.pipeline.jobs.scenario import Scenario
from cascade.traces.stats import describe
from cascade.traces.store import load_trace

CHARACTERISTICS = ("systems", "traces", "slos", "long_prompt", "estimator", "slos_by_seed")


class Characterize(Job, frozen=True):
    stage = "characteristics"
    suffix = ""

    models: list[Scenario]  # under FCFS
    later_seeds: list[Scenario]  # the same on each other seed
    focus: Scenario
    traces: list[str]
    nvme_speeds_gb_s: list[float]

    def inputs(self) -> list[str]:
        return self.traces + [
            file for scenario in self.models + self.later_seeds for file in scenario.files()
        ]

    def run(self) -> None:
        import pandas as pd

        from analysis.studies.cascade import characteristics
        from cascade.results.csvs import write_csv

        loaded = [(scenario.config, *scenario.load()) for scenario in self.models]
        config, (system, trace) = self.focus.config, self.focus.load()
        tables = (
            pd.DataFrame({"model": c.model.name} | characteristics.system_row(c, s) for c, s, _ in loaded),
            pd.DataFrame(
                {"trace": each.name, "synthetic": each.synthetic, **describe(each)}
                for each in map(load_trace, map(Path, self.traces))
            ),
            pd.concat(characteristics.slo_rows(c, s, t).assign(model=c.model.name) for c, s, t in loaded),
            characteristics.long_prompt_rows(config, system, self.nvme_speeds_gb_s).assign(
                model=config.model.name
            ),
            characteristics.estimator_rows(config, system, trace).assign(model=config.model.name),
            pd.concat(
                characteristics.slo_rows(each.config, *each.load()).assign(
                    model=each.config.model.name, seed=each.config.seed
                )
                for each in self.models + self.later_seeds
            ),
        )
        for name, frame in zip(CHARACTERISTICS, tables, strict=True):
            write_csv(Path(self.output, f"{name}.csv"), frame)
