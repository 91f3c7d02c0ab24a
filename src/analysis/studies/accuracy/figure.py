"""The figure of errors on real GPUs."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from analysis.report import style
from analysis.report.chart import Chart, log_axis
from analysis.studies.accuracy.summary import METRICS, PEERS

_HEADINGS = {
    "source": "Source",
    "publisher": "Other publishers",
    "model": "Model",
    "gpu": "GPU",
    "load": "Load",
}
_PEERS_HEADING = "Peers, by their authors"
_INDIGO, _OLIVE, _WINE, _TEAL = style.OTHER_COLOURS
# By calibration and statistic.
_MARKS: dict[tuple[str, str], tuple[str, dict[str, Any]]] = {
    ("none", "median"): ("Median, kernel times alone", {"marker": "o", "color": "0.5", "fillstyle": "none"}),
    ("default", "median"): ("Median, default calibration", {"marker": "o", "color": _INDIGO}),
    ("default", "p90"): ("Its p90", {"marker": "|", "color": _INDIGO}),
    ("default", "worst"): ("Its worst point", {"marker": "x", "color": _WINE}),
    ("calibrated", "median"): (
        "Median, after cascade calibrate",
        {"marker": "D", "color": _TEAL, "markersize": 3},
    ),
}
_PEER_LOOK: dict[str, Any] = {"marker": "s", "color": _OLIVE}
_LEAST_PERCENT = 0.7  # smaller errors are drawn here, since the scale is logarithmic


def draw_accuracy(table: pd.DataFrame, publishers: list[str]) -> Chart:
    labels = _labels(table)
    chart = Chart(
        "Error against vLLM on real GPUs", 1, 2, (3.5, 0.135 * len(labels) + 0.4), sharey=True, sharex=True
    )
    for ax, metric in zip(chart.axes[0], METRICS, strict=True):
        _draw_metric(ax, table[table["metric"] == metric], list(labels))
        for peer in PEERS:
            ax.plot(100 * peer[metric], list(labels).index(("peer", peer["name"])), **_PEER_LOOK)
        log_axis(ax, "x")
        ax.set(
            xlabel=f"Absolute error of a point's mean {metric.upper()} (%)", ylim=(len(labels) - 0.3, -0.5)
        )
    ax = chart.axes[0][0]
    ax.set_yticks(range(len(labels)), labels.values())
    for text, (_, group) in zip(ax.get_yticklabels(), labels, strict=True):
        text.set_fontweight("normal" if group else "bold")
    looks = {**dict(_MARKS.values()), "A peer's own figure": _PEER_LOOK}
    chart.legend({name: Line2D([], [], linestyle="", **look) for name, look in looks.items()})
    return chart.finish(
        table,
        f"Simulated, against measurements published by {', '.join(publishers)}. The number of points is in brackets.",
        "No point is scored by a fit that saw it. InferenceX's are scored under corrections fitted to its other "
        "models, and the other publishers' under those fitted to InferenceX. The calibrated errors follow a fit to "
        "at most 12 other points of the same server. Peers' figures are on other points, under their own rules.",
    )


def _labels(table: pd.DataFrame) -> dict[tuple[str, str], str]:
    """The text of each line, by its kind and group. A heading has no group."""
    labels: dict[tuple[str, str], str] = {}
    counts = table.groupby(["by", "group"], sort=False)["points"].max()
    for by, heading in _HEADINGS.items():
        groups = {(by, group): f"{group} ({count:,})" for group, count in counts.get(by, {}).items()}
        labels |= {(by, ""): heading, **groups} if groups else {}
    labels["peer", ""] = _PEERS_HEADING
    return labels | {("peer", peer["name"]): f"{peer['name']} ({peer['statistic']})" for peer in PEERS}


def _draw_metric(ax: Axes, rows: pd.DataFrame, lines: list[tuple[str, str]]) -> None:
    rows = rows.assign(line=[lines.index(key) for key in zip(rows["by"], rows["group"], strict=True)])
    default = rows[rows["calibration"] == "default"]
    ax.hlines(default["line"], _percent(default["median"]), _percent(default["p90"]), color=_INDIGO)
    for (calibration, statistic), (_, look) in _MARKS.items():
        own = rows[rows["calibration"] == calibration]
        ax.plot(_percent(own[statistic]), own["line"], linestyle="", **look)


def _percent(shares: pd.Series) -> pd.Series:
    return (100 * shares).clip(lower=_LEAST_PERCENT)
