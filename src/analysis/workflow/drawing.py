"""The jobs that draw one figure, and that write an experiment's section of the report."""

import sys
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import yaml

from analysis.pipeline.experiment import Figure
from analysis.pipeline.jobs.collect import Collect
from analysis.pipeline.jobs.job import Job
from analysis.pipeline.paths import link

if TYPE_CHECKING:
    from analysis.report.chart import Chart


class Draw(Job, frozen=True):
    """Draws a figure from the rows that it needs, which it gathers from the store itself. `output` is its PNG."""

    name: str
    figure: Figure
    source: str  # a digest of the code that draws it
    rows: Collect
    experiments: list[str]  # its own first
    config: dict[str, Any]  # as in a run's config.yaml
    comparisons: str | None  # beyond.csv
    captions: str

    def inputs(self) -> list[str]:
        return self.rows.inputs() + ([self.comparisons] if self.comparisons else [])

    def run(self) -> None:
        if not self.figure.file:
            _import_seaborn_without_scipy()
        from analysis.report.chart import save_charts

        with TemporaryDirectory(prefix="cascade-") as scratch:
            self.rows.write(folder := Path(scratch), symbolic=True)
            save_charts([(self.name, self._chart(folder))], Path(self.output).parent, Path(self.captions))

    def _chart(self, folder: Path) -> "Chart":
        from analysis.pipeline.run_folder import RunFolder, read_rows
        from analysis.report import kinds, own_figure

        if self.figure.draw:
            (folder / "config.yaml").write_text(
                yaml.safe_dump(self.config, sort_keys=False), encoding="utf-8"
            )
            if self.comparisons:
                link(Path(self.comparisons), folder / "beyond.csv")
            module, function = self.figure.function
            chart: Chart = getattr(import_module(module), function)(RunFolder(folder, self.experiments))
            return chart
        draw = own_figure.draw if self.figure.file else kinds.draw
        return draw(self.name, self.figure, read_rows(folder))


def _import_seaborn_without_scipy() -> None:
    """Seaborn takes SciPy if it can, for densities and clusters, which we never draw. That is a third of a job."""
    blocked = [name for name in ("scipy.stats", "scipy.cluster") if name not in sys.modules]
    sys.modules.update(dict.fromkeys(blocked))  # type: ignore[arg-type]
    try:
        import_module("seaborn")
    finally:
        for name in blocked:
            del sys.modules[name]


class WriteSection(Job, frozen=True):
    """Writes an experiment's part of the report, beside its metrics.csv."""

    name: str
    title: str
    description: str
    figures: dict[str, str]  # each PNG's file of captions

    def inputs(self) -> list[str]:
        return [str(Path(self.output).with_name("metrics.csv")), *self.figures, *self.figures.values()]

    def run(self) -> None:
        from analysis.report.section import write_section

        figures = {Path(png): Path(captions) for png, captions in self.figures.items()}
        write_section(Path(self.output), self.name, self.title, self.description, figures)
