"""The job that turns the store's files into a run's metrics.csv and capacity.csv."""

import os
import shutil
from pathlib import Path
from typing import Any

import msgspec

from analysis.pipeline.jobs.job import Job
from analysis.pipeline.jobs.sweeps import Capacities
from analysis.pipeline.paths import simulation_folder
from cascade.files import read_json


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


def _link(source: Path, target: Path) -> None:
    """Put the files of `source` into `target` as hard links, which cost no space and outlive the store."""
    target.mkdir(parents=True, exist_ok=True)
    for file in source.glob("[!.]*"):
        (target / file.name).unlink(missing_ok=True)
        try:
            os.link(file, target / file.name)
        except OSError:
            shutil.copyfile(file, target / file.name)
