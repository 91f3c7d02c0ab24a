"""Plans a run's experiments, with the jobs that gather, draw and report each."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from analysis.pipeline.experiment import Experiment, Figure, Filter
from analysis.pipeline.jobs.collect import Cell, Collect
from analysis.pipeline.store import Store
from analysis.studies.cascade.design import Design, study_values
from analysis.studies.cascade.plus import CollectComparisons
from analysis.workflow.drawing import Draw, WriteSection
from analysis.workflow.experiment_files import naming, read_experiments
from analysis.workflow.paper_jobs import plan_characteristics, plan_comparisons
from analysis.workflow.planner import ConfigOf, Planner
from analysis.workflow.settings import Settings
from cascade.config.compose import suggestion
from cascade.errors import InputError
from cascade.files import sha256
from cascade.source import code_digest

Folders = dict[tuple[str, bool], str]


class Study:
    """The experiments that one folder holds: a run's, or those of its `extended`."""

    def __init__(
        self, store: Store, settings: Settings, design: Design, values: Mapping[str, Any], folder: Path
    ) -> None:
        self.store, self.settings, self.design, self.folder = store, settings, design, folder
        lists = list(settings.models), settings.traces, list(settings.policies)
        self.values = {**values, "study": study_values(design, settings.changed({}), *lists)}
        self.experiments: dict[str, Experiment] = {}
        self.figures: dict[str, Draw] = {}
        self.sections: dict[str, str] = {}  # each experiment's, by its name
        self._files: dict[str, Path] = {}
        self._cells: dict[str, list[Cell]] = {}
        self._characteristics: str | None = None
        self._comparisons: str | None = None

    def add_papers(self, files: Mapping[str, Path], folders: Folders) -> None:
        """Plan the paper's experiments. They share simulations with each other, and with those in `folders`."""
        planner = self._planner(self.settings.changed, folders)
        for name, experiment in read_experiments(files, self.values).items():
            self._add(name, files[name], experiment, planner)
        self._characteristics = plan_characteristics(planner, self.design, self.values["study"])
        comparisons = list(plan_comparisons(planner, self.design, self.values["study"]))
        self._comparisons = self.store.add(
            CollectComparisons(comparisons, output=f"{self.folder}/beyond.csv")
        )

    def add_own(self, files: Mapping[str, Path]) -> None:
        """Plan a user's experiments, each in jobs of its own, so that none waits for another's simulations."""
        for name, experiment in read_experiments(files, self.values).items():
            self._add(name, files[name], experiment, self._planner(self.settings.composed, {}))
            if not self._cells[name]:
                raise InputError(f"{files[name]}: its grid has no simulation")

    def finish(self, out: Path, figures: Iterable[str] | None = None) -> None:
        """Plan the run's tables, each experiment's section, and its figures in `out`: all, or the named ones."""
        every = [cell for cells in self._cells.values() for cell in cells]
        self.store.add(self._collect(every, self.folder, self._characteristics))
        for name, experiment in self.experiments.items():
            with naming(self._files[name]):
                wanted = {
                    key: each for key, each in experiment.figures.items() if figures is None or key in figures
                }
                drawn = [job for key, each in wanted.items() if (job := self._draw(key, each, name, out))]
            if (cells := self._cells[name]) and figures is None:
                folder = self.folder / "experiments" / name
                self.store.add(self._collect(cells, folder))
                text = experiment.title or name, experiment.description
                pictures = {job.output: job.captions for job in drawn}
                section = WriteSection(name, *text, pictures, output=f"{folder}/section.html")
                self.sections[name] = self.store.add(section)

    def _planner(self, config_of: ConfigOf, folders: Folders) -> Planner:
        design = self.design
        return Planner(
            self.store,
            config_of,
            design.capacity,
            design.matched_violation_rate,
            design.headline.fraction,
            folders,
        )

    def _add(self, name: str, file: Path, experiment: Experiment, planner: Planner) -> None:
        self.experiments[name], self._files[name] = experiment, file
        with naming(file):
            self._cells[name] = planner.plan(name, experiment)

    def _collect(self, cells: list[Cell], folder: Path, characteristics: str | None = None) -> Collect:
        return Collect(cells, self.settings.config.seed, characteristics, output=f"{folder}/metrics.csv")

    def _draw(self, name: str, figure: Figure, experiment: str, out: Path) -> Draw | None:
        if name in self.figures:
            raise InputError(f"the experiment {self.figures[name].experiments[0]} has a figure {name} too")
        cells = _kept(self._cells[experiment], figure.where)
        if not cells and figure.optional:
            return None
        if not cells and not figure.draw:
            raise InputError(f"figures.{name}.where keeps no row")
        for other, where in figure.needs.items():
            if other not in self._cells:
                raise InputError(f"figures.{name} needs {other!r}{suggestion(other, list(self._cells))}")
            cells = cells + _kept(self._cells[other], where)
        characteristics = self._characteristics if "characteristics" in figure.needs else None
        self.figures[name] = job = Draw(
            name,
            figure,
            _source(figure),
            self._collect(cells, self.folder, characteristics),
            [experiment, *figure.needs],
            self.values if figure.draw else {},
            self._comparisons if "beyond" in figure.needs else None,
            f"{self.folder}/captions/{name}.json",
            output=f"{out}/{name}.png",
        )
        self.store.add(job)
        return job


def _kept(cells: list[Cell], where: Filter) -> list[Cell]:
    rows = [cell.columns() for cell in cells]
    known = list(dict.fromkeys(key for row in rows for key in row))
    for key in where.keys() - known if rows else ():
        raise InputError(f"`where` takes the grid's keys, and not {key!r}{suggestion(key, known)}")
    allowed = {key: values if isinstance(values, list) else [values] for key, values in where.items()}
    return [
        cell
        for cell, row in zip(cells, rows, strict=True)
        if all(row.get(key) in values for key, values in allowed.items())
    ]


def _source(figure: Figure) -> str:
    if figure.file:
        return sha256(Path(figure.file).expanduser())
    try:
        return code_digest(figure.function[0]) if figure.draw else ""
    except ModuleNotFoundError as error:
        raise InputError(f"draw: {error}; a plotting file of your own goes under `file`") from error
