"""The figure of `cascade plan`."""

import pandas as pd

from analysis.pipeline.run_folder import source_of
from analysis.report import style
from analysis.report.chart import PAGE_IN, Chart, policy_patches
from analysis.report.markup import cell_text
from cascade.config.schema import Config
from cascade.planning.search import base_rate

_ROW_IN = 0.16


def draw_plan(options: pd.DataFrame, config: Config, trace_name: str, sessions: bool) -> Chart:
    """Draw a bar for each option, grouped by the kind of instance."""
    load, cluster, panels = config.load, config.cluster, {}
    if load.concurrency or not sessions:
        asked = f"for {load.concurrency} sessions" if sessions else f"at {load.speedup:g}× {base_rate(load)}"
        panels["gpus"] = f"Fewest GPUs,\n{asked}"
    if options.cost_per_hour.notna().any():
        panels["cost_per_hour"] = "Their cost an hour"
    size = f"{cluster.instances * config.model.tensor_parallel} GPUs"
    if cluster.prefill_instances:
        size += f" and {cluster.prefill_instances} prefillers"
    if sessions:
        panels["max_concurrency"] = f"Most sessions in flight\non {size}"
        panels["session_mean_s"] = "Their mean time (s)"
    else:
        panels["max_qps"] = f"Highest rate on {size}\n(requests/s)"
    groups, kinds = pd.factorize(options.tensor_parallel.astype(str) + " × " + options.hardware.str.upper())
    places = pd.Series(range(len(options))) + 0.6 * groups
    title = f"{style.label(config.model.name)} on the {style.label(trace_name)} trace"
    height_in = 0.65 + _ROW_IN * (places.max() + 1)
    chart = Chart(title, 1, len(panels), (PAGE_IN / len(panels), height_in), sharey=True)
    for ax, (column, axis_label) in zip(chart.axes[0], panels.items(), strict=True):
        values = options[column].astype(float)
        bars = ax.barh(places, values.fillna(0), 0.9, color=options.policy.map(style.colour))
        missing = "none found for " + options.policy.map(style.label)
        ax.bar_label(bars, values.map(cell_text).where(values.notna(), missing).tolist(), padding=3)
        ax.set(xlabel=axis_label, xlim=(0, 1.2 * (values.fillna(0).max() or 1)))
        ax.grid(visible=False, axis="y")
    first = chart.axes[0][0]
    first.set_yticks(places.groupby(groups).mean(), kinds)
    first.set(ylabel="Instance", ylim=(places.max() + 0.8, -0.8))
    chart.legend(policy_patches(list(options.policy.unique())))
    return chart.finish(options, source_of(options), "")
