"""Draws a run's figures under their file names."""

from collections.abc import Callable, Iterable
from pathlib import Path

from analysis.figures import beyond, breakdowns, goodput, motivation, robustness, variations
from analysis.figures.chart import Chart, save_charts
from analysis.pipeline.outputs import BEYOND_FIGURE, EXTENDED_FIGURES, FIGURES, PUBLIC_TRACES_FIGURE
from analysis.run_folder import RunFolder
from cascade.traces.workloads import PUBLIC

DRAWINGS: dict[str, Callable[[RunFolder], Chart]] = {
    "fig01_goodput_fairness": goodput.goodput_against_fairness,
    "fig04_restore_by_tier": motivation.restore_by_tier,
    "fig05_blocking_and_budget": motivation.blocking_and_budget,
    "fig07_estimator": motivation.estimator,
    "fig08_goodput": goodput.goodput,
    "fig09_ttft_by_class": breakdowns.ttft_by_class,
    "fig10_fairness": goodput.fairness,
    "fig11_violation_causes": breakdowns.violation_causes,
    "fig12_violations_by_length": breakdowns.violations_by_length,
    "fig13_fewer_instances": robustness.fewer_instances,
    "fig14_load": robustness.load,
    "fig15_load_ttft": robustness.load_ttft,
    "fig16_attainment_by_class": breakdowns.attainment_by_class,
    "capacity": robustness.capacity,
    "ablation": variations.ablation,
    "tier2_waits": variations.tier2_waits,
    "sensitivity": variations.sensitivity,
    "seeds": variations.seeds,
    BEYOND_FIGURE: lambda run: beyond.beyond_capacity(run.path),
    PUBLIC_TRACES_FIGURE: goodput.public_traces,
}


def write_figures(run_folder: Path, out: Path) -> None:
    run = RunFolder(run_folder)
    public = [PUBLIC_TRACES_FIGURE] if run.metrics.trace.isin(PUBLIC).any() else []
    _write(run, [*FIGURES, *public], out)


def write_extended_figures(run_folder: Path, out: Path) -> None:
    _write(RunFolder(run_folder), EXTENDED_FIGURES, out)


def _write(run: RunFolder, names: Iterable[str], out: Path) -> None:
    save_charts(((name, DRAWINGS[name](run)) for name in names), out, run.path / "captions.json")
