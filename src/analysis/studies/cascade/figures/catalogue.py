"""Draws a run's figures under their file names."""

from collections.abc import Callable, Iterable
from pathlib import Path

from analysis.pipeline.outputs import EXTENDED_FIGURES, FIGURES, PLUS_FIGURE, PUBLIC_TRACES_FIGURE
from analysis.pipeline.run_folder import RunFolder
from analysis.report.chart import Chart, save_charts
from analysis.studies.cascade.figures import breakdowns, goodput, motivation, plus, robustness, variations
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
    PLUS_FIGURE: lambda run: plus.plus_capacity(run.path),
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
