"""The figure of routers against load."""

from itertools import cycle
from typing import Any

from matplotlib.lines import Line2D

from analysis.pipeline.run_folder import RunFolder
from analysis.report import style
from analysis.report.chart import Chart
from analysis.studies.fleet import common

_METRICS = (common.HITS, common.MEAN_TTFT, common.MISSES, common.THROUGHPUT)
_COLOURS = (*style.COLOURS[:-1], *style.OTHER_COLOURS)  # without the yellow, which a thin line loses


def draw(run: RunFolder) -> Chart:
    runs = common.fleet_rows(run).rename(columns={"cluster.router": "router"})
    rows = common.means(runs, ["pools", "router"], _METRICS)
    looks = dict(zip(rows.router.unique(), zip(cycle(_COLOURS), cycle("osD^vP<>Xh")), strict=False))
    traces = rows.groupby("trace", sort=False)
    chart = Chart("Routers against load, under FCFS", len(_METRICS), len(traces), (2.3, 1.4), sharex="col")
    handles = {}
    for axes, (trace, panel) in zip(zip(*chart.axes, strict=True), traces, strict=True):
        for (pools, router), line in panel.sort_values("load", kind="stable").groupby(
            ["pools", "router"], sort=False
        ):
            look = _look(*looks[router], is_shared=pools == "shared")
            handles[f"{router}, shared pools" if pools == "shared" else str(router)] = Line2D([], [], **look)
            for ax, metric in zip(axes, _METRICS, strict=True):
                error = line[f"{metric.column}_ci95"].fillna(0)
                ax.errorbar(line.load, line[metric.column], error, elinewidth=0.4, **look)
        for ax, metric in zip(axes, _METRICS, strict=True):
            metric.scale(ax, "y")
        axes[0].set_title(style.label(trace))
        axes[-1].set(xlabel=common.LOAD_LABELS[panel.load_unit.iloc[0]], xticks=panel.load.unique())
    for row, metric in zip(chart.axes, _METRICS, strict=True):
        row[0].set_ylabel(metric.label)
    chart.legend(handles)
    caption = (
        "Each instance reads only its own DRAM and NVMe, except on the dashed lines. Sessions run in a closed "
        f"loop, where a slow router lowers its own load: read TTFT beside throughput. {common.setting_note(runs)}"
    )
    return chart.finish(rows, common.source_line(runs), caption)


def _look(colour: str, marker: str, *, is_shared: bool) -> dict[str, Any]:
    look = {"color": colour, "marker": marker, "markersize": 3, "linewidth": 0.8}
    return look | {"linestyle": "--", "markerfacecolor": "white"} if is_shared else look
