"""Fewer instances and more load: Figures 13 to 15, and capacity."""

import pandas as pd

from analysis.pipeline.run_folder import RunFolder, relative_goodput, source_of, where
from analysis.report import chart as plots
from analysis.report import style
from analysis.report.chart import Chart
from analysis.report.phrases import listing

_KEYS = ["point", "model"]


def instance_rows(run: RunFolder) -> pd.DataFrame:
    rows = relative_goodput(run.select("instances"), _KEYS, value=0)
    return rows.drop_duplicates([*_KEYS, "policy", "instances"])  # a cluster cannot shrink below one


def load_rows(run: RunFolder) -> pd.DataFrame:
    rows = run.select("load")
    return relative_goodput(rows, _KEYS, value=rows.value.min())


def fewer_instances(run: RunFolder) -> Chart:
    rows = instance_rows(run)
    title = f"Fewer instances at the same load, {style.label(run.trace)} trace"
    chart = _goodput_and_violations(title, rows, "instances", "Instances", "× FCFS with all")
    for axes in chart.axes:
        for ax in axes:
            ax.locator_params(axis="x", integer=True)
            ax.invert_xaxis()
    fewest = where(rows, point="paper", model=run.model)
    fewest = where(fewest, instances=fewest.instances.min())
    caption = (
        f"With {fewest.instances.iloc[0]} instances of {style.label(run.model)} at the recorded rate, goodput over "
        f"that of FCFS on the whole cluster is: {listing(fewest, 'policy', 'goodput_ratio', '.2f', '×')}."
    )
    columns = [*_KEYS, "policy", "instances", "speedup", "goodput_ratio", "violation_rate"]
    return chart.finish(rows[columns], run.source, caption)


def load(run: RunFolder) -> Chart:
    rows = load_rows(run)
    title = f"Rising load, {style.label(run.trace)} trace"
    chart = _goodput_and_violations(title, rows, "qps", "Load (requests/s)", "× FCFS at the least load")
    most = where(rows, point="paper", value=rows.value.max())
    caption = (
        f"At {most.qps.iloc[0]:.0f} requests a second on {most.instances.iloc[0]} instances, the share of SLOs "
        f"missed is: {listing(most, 'policy', 'violation_rate', '.0%')}."
    )
    columns = [*_KEYS, "policy", "instances", "qps", "goodput_ratio", "violation_rate"]
    return chart.finish(rows[columns], run.source, caption)


def load_ttft(run: RunFolder) -> Chart:
    names = {f"ttft_p{rank}_s": f"p{rank}" for rank in (50, 90, 95)}
    rows = load_rows(run).melt([*_KEYS, "policy", "value", "qps"], list(names), "percentile", "ttft_s")
    rows["percentile"] = rows.percentile.map(names)
    slos_s = [run.focus(model=run.model)[f"slo.{name}.ttft_s"].max() for name in run.classes]
    title = f"TTFT under rising load, {style.label(run.model)} on the {style.label(run.trace)} trace"
    chart = Chart(title, 2, len(names), sharey=True)
    for ax, panel in chart.panels(rows, "point", "percentile"):
        plots.policy_lines(ax, panel, "qps", "ttft_s")
        for slo_s in {min(slos_s), max(slos_s)}:
            plots.reference_line(ax, slo_s)
    plots.log_axis(chart.axes[0][0], "y")
    chart.label_axes("Load (requests/s)", "TTFT (s)")
    chart.legend(plots.policy_markers(run.policies) | {"Tightest and loosest SLO": plots.dashed()})
    most = where(rows, point="paper", percentile="p95", value=rows.value.max())
    caption = (
        f"The p95 TTFT of all requests, Tier 2 included, at {most.qps.iloc[0]:.0f} requests a second: "
        f"{listing(most, 'policy', 'ttft_s', ',.1f', ' s')}."
    )
    return chart.finish(rows.drop(columns="value"), run.source, caption)


def capacity(run: RunFolder) -> Chart:
    rule = run.config["experiment"]["capacity"]
    rows, keys = run.capacity, ["model", "trace", "shedding"]
    fcfs = rows[keys].merge(where(rows, policy="fcfs"), on=keys, how="left")
    rows = rows.assign(ratio=rows.qps / fcfs.qps)
    kinds = {False: f"p99 TTFT within {rule['ttft_p99_s']:g} s", True: "with shedding"}
    title = f"Capacity: the highest rate at which every length bin keeps {rule['attainment']:.0%} attainment"
    traces = rows.trace.nunique()
    chart = Chart(
        title, len(kinds), len(run.models), (3.9, 2.3), sharex=True, sharey="col" if traces == 1 else True
    )
    for ax, panel in chart.panels(rows.assign(kind=rows.shedding.map(kinds)), "kind", "model"):
        plots.policy_bars(ax, panel, "trace", "qps" if traces == 1 else "ratio")
        if traces > 1:
            plots.tilt(ax, 40)
            continue
        for bars in ax.containers:
            ax.bar_label(bars, fmt="%.1f", size=8)  # type: ignore[arg-type]
        ax.set_ylim(0, 1.15 * where(rows, model=panel.model.iloc[0]).qps.fillna(1).max())
    chart.label_axes("Trace", "Capacity (requests/s)" if traces == 1 else "Capacity (× FCFS)")
    chart.legend(plots.policy_patches(run.policies))
    studied = where(rows, trace=run.trace, policy=run.policy)
    caption = (
        f"On the paper's instance counts, {style.label(run.policy)}'s capacity over FCFS's is: "
        f"{listing(where(studied, shedding=False), 'model', 'ratio', '.2f', '×')}. With shedding, where late "
        f"requests may wait without bound: {listing(where(studied, shedding=True), 'model', 'ratio', '.2f', '×')}. "
        "A missing bar is a policy that meets the rule at no rate tried, or at all of them."
    )
    return chart.finish(rows, source_of(run.select("main", trace=list(rows.trace.unique()))), caption)


def _goodput_and_violations(title: str, rows: pd.DataFrame, x: str, x_label: str, unit: str) -> Chart:
    rows = rows.assign(violation_pct=100 * rows.violation_rate)
    settings = list(rows.groupby(["model", "point"], sort=False))
    chart = Chart(title, 2, len(settings), (3.1, 2.3))
    for column, ((model, point), panel) in enumerate(settings):
        above, below = chart.axes[0][column], chart.axes[1][column]
        plots.policy_lines(above, panel, x, "goodput_ratio")
        plots.policy_lines(below, panel, x, "violation_pct")
        above.set(title=f"{style.label(model)}, {style.label(point)}", ylim=(0, 1.1 * above.get_ylim()[1]))
        below.set_ylim(-3, 103)
    chart.label_axes(x_label, style.VIOLATIONS)
    chart.axes[0][0].set_ylabel(f"Goodput\n({unit})")
    chart.legend(plots.policy_markers(list(rows.policy.unique())))
    return chart
