"""The figure of `cascade explain`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from analysis.report import style
from analysis.report.chart import Chart

_PANELS = {
    "Queue depth (requests)": {"tier1": "Tier 1", "tier2": "Tier 2", "staging": "staging from NVMe"},
    "HBM use (%)": {"hbm_held": "held by running requests", "hbm_cached": "cached prefixes"},
    "Link use (% of time)": {"nvme_busy": "NVMe", "dram_busy": "DRAM", "kv_busy": "KV hand-off"},
}


def draw_window(usage: pd.DataFrame, summary: Mapping[str, Any]) -> Chart:
    instances = usage.instance.unique()
    shown = (
        f"instance {instances[0]}" if len(instances) == 1 else f"mean and range of {len(instances)} instances"
    )
    setting = ", ".join(style.label(summary[key]) for key in ("policy", "model", "trace"))
    chart = Chart(f"{setting}: {shown}", len(_PANELS), 1, (7, 1.4), sharex=True)
    edges_s = np.append(usage.start_s.unique(), usage.end_s.max())
    for (ax,), (axis_label, known) in zip(chart.axes, _PANELS.items(), strict=True):
        lines = {column: name for column, name in known.items() if column in usage}
        scale = 100 if "%" in axis_label else 1
        for (column, name), colour in zip(lines.items(), style.OTHER_COLOURS, strict=False):
            low, mean, high = (
                scale * usage.groupby("start_s")[column].agg(f) for f in ("min", "mean", "max")
            )
            ax.stairs(high, edges_s, baseline=low, fill=True, color=colour, alpha=0.1)
            ax.stairs(mean, edges_s, baseline=None, color=colour, linewidth=1.2, label=name)
        top = 100 if scale == 100 else max(usage[list(lines)].to_numpy().max(), 1)
        ax.set(ylabel=axis_label, xlim=edges_s[[0, -1]], ylim=(-0.03 * top, 1.03 * top))
        ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    ax.set_xlabel("Time (s)")
    ax.ticklabel_format(axis="x", useOffset=False, style="plain")
    return chart.finish(usage, f"{summary['source']}.", "")
