"""The job that turns the store's files into a run's metrics.csv and capacity.csv."""

import shutil
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from analysis.pipeline.jobs.job import Job
from analysis.pipeline.jobs.sweeps import Capacities
from analysis.pipeline.paths import link, simulation_folder
from cascade.config.schema import flatten
from cascade.files import read_json

# The columns that a table has even when it has no row.
_LABELS = ["experiment", "point", "variant", "value", "folder", "model", "trace", "policy", "seed", "shrunk"]


class Cell(msgspec.Struct, frozen=True):
    """A row of metrics.csv, or of capacity.csv. Several may share one simulation."""

    experiment: str
    point: str
    variant: str
    value: float | None
    folder: str  # of its simulation, or FILE#ROW of its search for capacity
    labels: dict[str, Any]  # the grid's keys, with the model, trace, policy and seed
    baseline: str | None = None  # the same of FCFS in the same setting

    @property
    def is_capacity(self) -> bool:
        return "#" in self.folder

    def identity(self) -> tuple[object, ...]:
        """Return what is equal for two cells of an experiment's grids that are one row."""
        return self.point, self.variant, self.labels["setting"], self.folder

    def columns(self) -> dict[str, Any]:
        names = ("experiment", "point", "variant", "value", "folder")
        return {name: getattr(self, name) for name in names} | self.labels

    def outputs(self) -> list[str]:
        """Return the outputs of the jobs that it is read from."""
        separator = "#" if self.is_capacity else "/"
        return [place.rpartition(separator)[0] for place in (self.folder, self.baseline) if place]


class Collect(Job, frozen=True):
    cells: list[Cell]
    first_seed: int
    characteristics: str | None

    def inputs(self) -> list[str]:
        outputs = [output for cell in self.cells for output in cell.outputs()]
        return outputs + ([self.characteristics] if self.characteristics else [])

    def run(self) -> None:
        self.write(Path(self.output).parent)

    def write(self, folder: Path, *, symbolic: bool = False) -> None:
        """Write the two tables into `folder`, and link the main runs and the characteristics there.

        Links that are `symbolic` can cross disks, but do not outlive the store.
        """

        def link_files(source: str, target: Path) -> None:
            for file in Path(source).glob("[!.]*"):
                link(file, target / file.name, symbolic=symbolic)

        shutil.rmtree(folder / "simulations", ignore_errors=True)
        for cell in self.cells:
            seed = None if cell.labels["seed"] == self.first_seed else cell.labels["seed"]
            if cell.experiment == "main" and (seed is None or Path(cell.folder, "requests.parquet").exists()):
                link_files(cell.folder, simulation_folder(folder, cell.point, _summary(cell.folder), seed))
        if self.characteristics:
            link_files(self.characteristics, folder / "characteristics")
        _write(folder / "capacity.csv", [_capacity(cell) for cell in self.cells if cell.is_capacity])
        _write(folder / "metrics.csv", [_metrics(cell) for cell in self.cells if not cell.is_capacity])


def _metrics(cell: Cell) -> dict[str, Any]:
    summary, base = _summary(cell.folder), _summary(cell.baseline) if cell.baseline else {}
    return cell.columns() | dict(flatten(summary)) | {"goodput_ratio": _ratio(summary, base, "goodput_tok_s")}


def _capacity(cell: Cell) -> dict[str, Any]:
    def found(place: str) -> dict[str, Any]:
        file, _, row = place.rpartition("#")
        return read_json(Path(file), Capacities).rows[int(row)]

    row, base = found(cell.folder), found(cell.baseline) if cell.baseline else {}
    return cell.columns() | row | {"capacity_ratio": _ratio(row, base, "qps")}


def _ratio(row: dict[str, Any], base: dict[str, Any], key: str) -> float | None:
    return row[key] / base[key] if row[key] is not None and base.get(key) else None


@cache
def _summary(folder: str) -> dict[str, Any]:
    return read_json(Path(folder, "summary.json"), dict[str, Any])


def _write(path: Path, rows: list[dict[str, Any]]) -> None:
    import pandas as pd

    from cascade.results.csvs import write_csv

    write_csv(path, pd.DataFrame(rows) if rows else pd.DataFrame(columns=_LABELS))
