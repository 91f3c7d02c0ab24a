"""The simulator beside a live engine."""

from pathlib import Path
from typing import Any

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from analysis.pipeline.run_folder import where
from analysis.report import style
from analysis.report.chart import Chart, dashed, log_axis, save_charts, tilt
from analysis.validation.compare import LATENCIES, read_runs, score, tabulate
from cascade.files import write_json

_LATENCY_LABELS = {"ttft_p50_s": "p50 TTFT (s)", "ttft_p90_s": "p90 TTFT (s)", "tpot_mean_s": "Mean TPOT (s)"}
_REPEAT: dict[str, Any] = {"marker": "D", "color": "black", "markerfacecolor": "white", "linestyle": ""}
_RESCALED: dict[str, Any] = {"marker": "x", "color": "black", "linestyle": ""}
_BAR_WIDTH = 0.38


def write_validation(measurements: Path, out: Path, captions: Path) -> None:
    requests, about = read_runs(measurements)
    scores = score(requests, about)
    save_charts([("validation", draw_validation(requests, scores))], out, captions)
    write_json(out / "validation.json", scores)


def draw_validation(requests: pd.DataFrame, scores: dict[str, Any]) -> Chart:
    title = "The simulator against live vLLM, at multiples of FCFS's simulated capacity"
    chart, runs = draw_two_loads(title, requests, scores), tabulate(requests).reset_index()
    throttled = chart.axes[1][2]
    _bars(throttled, where(runs, experiment="throttled"), "violation_rate", 100)
    throttled.set(title=f"{scores['high_load']:g}×: little memory, throttled disk", ylabel=style.VIOLATIONS)
    return chart.finish(runs, scores["source"], _caption(scores))


def draw_two_loads(title: str, requests: pd.DataFrame, scores: dict[str, Any]) -> Chart:
    """Draw the legend and five panels of six. The last is left to the caller."""
    chart, runs = Chart(title, 2, 3, (3.4, 2.5)), tabulate(requests).reset_index()
    low, high = (f"{scores[key]:g}×" for key in ("low_load", "high_load"))
    for ax, (key, column) in zip(chart.axes[0], LATENCIES.items(), strict=True):
        _bars(ax, where(runs, experiment="low"), column)
        heading = f"{low}: worst error {scores[key]:.1%}, noise {scores['noise'][key]:.1%}"
        ax.set(title=heading, ylabel=_LATENCY_LABELS[column])
    violations, waits, _ = chart.axes[1]
    _bars(violations, where(runs, experiment="high"), "violation_rate", 100)
    error, noise = (100 * each["violation_rate_error"] for each in (scores, scores["noise"]))
    violations.set(
        title=f"{high}: worst error {error:.1f} points, noise {noise:.1f}", ylabel=style.VIOLATIONS
    )
    for policy, both in where(requests, experiment="high").groupby("policy", sort=False):
        draw_ttfts(waits, both, style.colour(str(policy)))
    waits.set(title=f"{high}: all requests")
    chart.legend(
        {
            "Live": Patch(color="0.45"),
            "Simulated": Patch(facecolor="white", edgecolor="0.45", hatch="////", linewidth=1),
            "Simulated TTFT": dashed(),
            "Second live run": Line2D([], [], **_REPEAT),
            "Simulated afterwards, at the run's own speed": Line2D([], [], **_RESCALED),
        }
    )
    return chart


def draw_ttfts(ax: Axes, requests: pd.DataFrame, colour: str) -> None:
    """Draw the distribution of one live run's TTFTs, and then that of its simulation."""
    for side, line in (("live", "-"), ("simulated", "--")):
        sns.ecdfplot(where(requests, side=side), x="ttft_s", color=colour, linestyle=line, linewidth=1, ax=ax)
    log_axis(ax, "x")
    ax.set(xlabel="TTFT (s)", ylabel="Share of requests")


def _caption(scores: dict[str, Any]) -> str:
    def errors(each: dict[str, float]) -> str:
        return ", ".join(f"{each[key]:.0%}" for key in LATENCIES)

    ratios = scores["step_time_ratio"].values()
    return (
        f"The worst errors in p50 TTFT, p90 TTFT and TPOT are {errors(scores)}, and two live runs differ by "
        f"{errors(scores['noise'])}. Live steps took {min(ratios):.2f} to {max(ratios):.2f}× the profile's time. "
        f"Simulated afterwards at each run's own speed, the errors are {errors(scores['rescaled'])}."
    )


def _bars(ax: Axes, runs: pd.DataFrame, column: str, scale: float = 1) -> None:
    policies = list(runs.policy.unique())
    for policy, side, value in zip(runs.policy, runs.side, scale * runs[column], strict=True):
        x, colour = policies.index(policy) - _BAR_WIDTH / 2, style.colour(policy)
        if side == "live":
            ax.bar(x, value, _BAR_WIDTH, color=colour)
        elif side == "repeat":
            ax.plot(x, value, markersize=5, **_REPEAT)
        elif side == "rescaled":
            ax.plot(x + _BAR_WIDTH, value, markersize=5, **_RESCALED)
        else:
            ax.bar(
                x + _BAR_WIDTH, value, _BAR_WIDTH, color="white", edgecolor=colour, hatch="////", linewidth=1
            )
    ax.set_xticks(range(len(policies)), [style.label(policy) for policy in policies])
    tilt(ax)
    ax.grid(axis="x", visible=False)
