"""The table and the figure of `cascade calibrate`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import LogLocator
from numpy.typing import NDArray

from analysis.report import style
from analysis.report.chart import Chart, log_axis, reference_line
from cascade.config.schema import Config
from profiling.benchmarks.checks import load_text
from profiling.calibration.point import Point

METRICS = ("ttft", "tpot")
_LOOKS: dict[str, tuple[str, dict[str, Any]]] = {
    "before": (
        "Before",
        {"marker": "o", "facecolors": "white", "linewidths": 0.9, "edgecolors": style.OTHER_COLOURS[2]},
    ),
    "after": ("After, with that point left out of the fit", {"marker": "D", "color": style.OTHER_COLOURS[0]}),
}


def point_table(
    points: Sequence[Point], before_s: NDArray[np.float64], after_s: NDArray[np.float64]
) -> pd.DataFrame:
    """A row a point. An error is a share of the measured mean, and is positive where the simulator is slower."""
    table = pd.DataFrame(
        {
            "point": point.name,
            "load": load_text(point),
            "requests": len(point.trace),
            "input_tokens_mean": point.trace.input_tokens.mean(),
            "output_tokens_mean": point.trace.output_tokens.mean(),
        }
        for point in points
    )
    measured_s = np.array([(point.ttft_mean_s, point.tpot_mean_s) for point in points])
    for column, metric in enumerate(METRICS):
        table[f"{metric}_measured_s"] = measured_s[:, column]
        for when, simulated_s in zip(_LOOKS, (before_s, after_s), strict=True):
            table[f"{metric}_{when}_s"] = simulated_s[:, column]
            table[f"{metric}_{when}_error"] = simulated_s[:, column] / measured_s[:, column] - 1
    return table


def absolute_errors(table: pd.DataFrame, metric: str) -> pd.DataFrame:
    """`before` and `after`, on the same points. Where no point has an error after, it keeps those before."""
    errors = pd.DataFrame({when: table[f"{metric}_{when}_error"].abs() for when in _LOOKS})
    return errors.dropna(subset="after" if errors.after.count() else "before")


def draw_calibration(table: pd.DataFrame, config: Config) -> Chart:
    """Draw each point's errors against its measured mean."""
    metrics = [metric for metric in METRICS if table[f"{metric}_measured_s"].count()]
    title = (
        f"{style.label(config.model.name)} on {config.model.tensor_parallel} × {config.hardware.name.upper()}"
    )
    chart = Chart(f"Calibration of {title}", 1, len(metrics))
    handles = {}
    for ax, metric in zip(chart.axes[0], metrics, strict=True):
        measured_ms = 1000 * table[f"{metric}_measured_s"]
        percent = {when: 100 * table[f"{metric}_{when}_error"] for when in _LOOKS}
        reference_line(ax, 0)
        ax.vlines(measured_ms, percent["before"], percent["after"], color="0.75", linewidth=0.7)
        for when, (label, look) in _LOOKS.items():
            if percent[when].count():
                handles[label] = ax.scatter(measured_ms, percent[when], 18, zorder=3, **look)
        if (spread := measured_ms.max() / measured_ms.min()) > 10:
            log_axis(ax, "x")
            ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if spread < 300 else (1,)))
        medians = absolute_errors(table, metric).median().dropna()
        ax.set(
            title="Median error: " + ", ".join(f"{error:.1%} {when}" for when, error in medians.items()),
            xlabel=f"Measured mean {metric.upper()} (ms)",
            ylabel="Error of the simulated mean (%)",
        )
    chart.legend(handles)
    return chart.finish(table, "Simulated, against the benchmark results that were given", "")
