"""The jobs that turn the store's files into a run's tables."""

import os
import shutil
from pathlib import Path
from typing import Any

import msgspec

from analysis.pipeline.jobs import Job, Setting
from analysis.pipeline.store import safe_name
from analysis.pipeline.sweeps import Capacities
from cascade.files import read_json
from cascade.traces.stats import describe
from cascade.traces.store import load_trace

CHARACTERISTICS = ("systems", "traces", "slos", "long_prompt", "estimator")


class Characterize(Job, frozen=True):
    models: list[Setting]  # under FCFS
    focus: Setting
    traces: list[str]
    nvme_speeds_gb_s: list[float]

    def inputs(self) -> list[str]:
        return self.traces + [file for setting in self.models for file in setting.files()]

    def run(self) -> None:
        import pandas as pd

        from analysis import characterize
        from cascade.results.csvs import write_csv

        loaded = [(setting.config, *setting.load()) for setting in self.models]
        config, (system, trace) = self.focus.config, self.focus.load()
        tables = (
            pd.DataFrame({"model": c.model.name} | characterize.system_row(c, s) for c, s, _ in loaded),
            pd.DataFrame(
                {"trace": each.name, "synthetic": each.synthetic, **describe(each)}
                for each in map(load_trace, map(Path, self.traces))
            ),
            pd.concat(characterize.slo_rows(c, s, t).assign(model=c.model.name) for c, s, t in loaded),
            characterize.long_prompt_rows(config, system, self.nvme_speeds_gb_s).assign(
                model=config.model.name
            ),
            characterize.estimator_rows(config, system, trace).assign(model=config.model.name),
        )
        for name, frame in zip(CHARACTERISTICS, tables, strict=True):
            write_csv(Path(self.output, f"{name}.csv"), frame)


class Cell(msgspec.Struct, frozen=True):
    """A row of metrics.csv. Several may share one simulation."""

    experiment: str
    point: str
    variant: str
    value: float | None
    folder: str


class Collect(Job, frozen=True):
    cells: list[Cell]
    capacities: list[str]
    characteristics: str

    def inputs(self) -> list[str]:
        sweeps = [str(Path(cell.folder).parent) for cell in self.cells]
        return [*sweeps, *self.capacities, self.characteristics]

    def run(self) -> None:
        import pandas as pd

        from cascade.results.csvs import write_csv

        folder = Path(self.output).parent
        summaries = [read_json(Path(cell.folder, "summary.json"), dict[str, Any]) for cell in self.cells]
        shutil.rmtree(folder / "simulations", ignore_errors=True)
        for cell, summary in zip(self.cells, summaries, strict=True):
            if cell.experiment == "main":
                _link(Path(cell.folder), simulation_folder(folder, cell.point, summary))
        _link(Path(self.characteristics), folder / "characteristics")
        capacities = [row for file in self.capacities for row in read_json(Path(file), Capacities).rows]
        write_csv(folder / "capacity.csv", pd.DataFrame(capacities))
        rows = [msgspec.structs.asdict(cell) | each for cell, each in zip(self.cells, summaries, strict=True)]
        write_csv(Path(self.output), pd.json_normalize(rows))


def simulation_folder(run_folder: Path, point: str, labels: dict[str, Any]) -> Path:
    names = (safe_name(str(labels[key])) for key in ("model", "trace", "policy"))
    return run_folder.joinpath("simulations", point, *names)


def _link(source: Path, target: Path) -> None:
    """Hard links cost no space, and outlive the store."""
    target.mkdir(parents=True, exist_ok=True)
    for file in source.glob("[!.]*"):
        (target / file.name).unlink(missing_ok=True)
        try:
            os.link(file, target / file.name)
        except OSError:
            shutil.copyfile(file, target / file.name)
