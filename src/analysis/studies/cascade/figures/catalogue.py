"""The stages by which a Snakefile of the first release draws all figures at once. Today's has a job for each."""

from collections.abc import Callable, Iterable
from importlib import import_module
from pathlib import Path

import yaml

from analysis.pipeline.experiment import Figure
from analysis.pipeline.outputs import EXTENDED_FIGURES, FIGURES, PUBLIC_TRACES_FIGURE
from analysis.pipeline.run_folder import RunFolder
from analysis.report.chart import Chart, save_charts
from cascade.config.folders import CONF
from cascade.traces.workloads import PUBLIC


def drawings() -> dict[str, Callable[[RunFolder], Chart]]:
    """Return the function that conf/experiments names for each of the paper's figures."""
    found = {}
    for file in (CONF / "experiments").glob("*.yaml"):
        for name, figure in yaml.safe_load(file.read_bytes()).get("figures", {}).items():
            module, function = Figure(draw=figure["draw"]).function
            found[name] = getattr(import_module(module), function)
    return found


def write_figures(run_folder: Path, out: Path) -> None:
    run = RunFolder(run_folder)
    public = [PUBLIC_TRACES_FIGURE] if len(run.select("main", trace=PUBLIC)) else []
    _write(run, [*FIGURES, *public], out)


def write_extended_figures(run_folder: Path, out: Path) -> None:
    _write(RunFolder(run_folder), EXTENDED_FIGURES, out)


def _write(run: RunFolder, names: Iterable[str], out: Path) -> None:
    functions = drawings()
    save_charts(((name, functions[name](run)) for name in names), out, run.path / "captions.json")
