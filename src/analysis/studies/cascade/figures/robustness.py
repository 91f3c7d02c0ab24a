"""Fewer instances and more load: Figures 13 to 15, and capacity."""

import pandas as pd
import seaborn as sns

from analysis.pipeline.run_folder import RunFolder, relative_goodput, where
from analysis.report import chart as plots
from analysis.report import style
from analysis.report.chart import PAGE_IN, Chart
from analysis.report.phrases import listing
from analysis.report.seeds import mean_over_seeds
from analysis.studies.cascade.figures.common import SETTING, Settings, comparable, source_line

_KEYS = [*SETTING, "policy"]


def instance_rows(run: RunFolder) -> pd.DataFrame:
    rows = relative_goodput(run.select("instances", seed=run.seeds), [*SETTING, "seed"], value=0)
    rows = rows.drop_duplicates([*_KEYS, "seed", "instances"])  # a cluster cannot shrink below one
    return comparable(mean_over_seeds(rows, [*_KEYS, "instances"]), SETTING)


def load_rows(run: RunFolder) -> pd.DataFrame:
    rows = run.select("load", seed=run.seeds)
    rows = relative_goodput(rows, [*SETTING, "seed"], value=rows.value.min())
    return comparable(mean_over_seeds(rows, [*_KEYS, "instances", "value"]), SETTING)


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
        + Settings(rows).note
    )
    columns = [*_KEYS, "instances", "speedup", "seeds", "goodput_ratio", "violation_rate"]
    return chart.finish(rows[columns], source_line(rows), caption)


def load(run: RunFolder) -> Chart:
    rows = load_rows(run)
    title = f"Rising load, {style.label(run.trace)} trace"
    chart = _goodput_and_violations(title, rows, "qps", "Load (requests/s)", "× FCFS at least load")
    most = where(rows, point="paper", value=rows.value.max())
    caption = (
        f"At {most.qps.iloc[0]:.0f} requests a second on {most.instances.iloc[0]} instances, the share of SLOs "
        f"missed is: {listing(most, 'policy', 'violation_rate', '.0%')}.{Settings(rows).note}"
    )
    columns = [*_KEYS, "instances", "qps", "seeds", "goodput_ratio", "violation_rate"]
    return chart.finish(rows[columns], source_line(rows), caption)


def load_ttft(run: RunFolder) -> Chart:
    names = {f"ttft_p{rank}_s": f"p{rank}" for rank in (50, 90, 95)}
    runs = load_rows(run)
    rows = runs.melt([*_KEYS, "value", "qps"], list(names), "percentile", "ttft_s")
    rows["percentile"] = rows.percentile.map(names)
    slos_s = [run.focus(model=run.model)[f"slo.{name}.ttft_s"].max() for name in run.classes]
    title = f"TTFT under rising load, {style.label(run.model)} on the {style.label(run.trace)} trace"
    chart = Chart(title, 2, len(names), (2.4, 1.6), sharey=True)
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
    return chart.finish(rows.drop(columns="value"), source_line(runs), caption)


def capacity(run: RunFolder) -> Chart:
    rule = run.config["experiment"]["capacity"]
    share = f"{rule['attainment']:.0%}"
    rules = {
        "overall": f"{share} of\nall requests",
        "by_length_shedding": f"{share} of each\nlength bin",
        "by_length": f"The same, and\np99 TTFT ≤ {rule['ttft_p99_s']:g} s",
    }
    rows, keys = run.capacities, ["model", "trace", "rule"]
    rules = {name: text for name, text in rules.items() if name in set(rows.rule)}
    rows = rows.assign(ratio=rows.qps / rows[keys].merge(where(rows, policy="fcfs"), on=keys, how="left").qps)
    title = "Capacity: the highest rate at which enough requests meet their SLOs"
    draw = _rates if rows.trace.nunique() == 1 else _ratios_by_trace
    chart = draw(title, rows, rules)
    studied = where(rows, trace=run.trace, policy=run.policy)
    ratios = "; ".join(
        f"{text.lower().replace('ttft', 'TTFT')}: {listing(where(studied, rule=name), 'model', 'ratio', '.2f', '×')}"
        for name, text in rules.items()
    )
    caption = (
        f"On the paper's instance counts, {style.label(run.policy)}'s capacity over FCFS's, by who must meet the "
        f"SLO, is: {' '.join(ratios.split())}. Without the bound on p99 TTFT, late requests may wait for ever. "
        "A missing mark is a policy that meets the rule at no rate tried, or at all of them."
    )
    columns = [*keys, "policy", "instances", "synthetic", "speedup", "qps", "ratio", "ttft_p99_s"]
    return chart.finish(rows[[*columns, "violation_rate"]], source_line(rows), caption)


def _rates(title: str, rows: pd.DataFrame, rules: dict[str, str]) -> Chart:
    """Draw one trace: a row of panels for each model, and a column for each rule."""
    policies = list(rows.policy.unique())
    panel_in = (PAGE_IN / len(rules), 0.35 + 0.14 * len(policies))
    chart = Chart(title, rows.model.nunique(), len(rules), panel_in, sharex="row", sharey=True)
    chart.label_axes("Capacity (requests/s)", "")
    for axes, (model, panel) in zip(chart.axes, rows.groupby("model", sort=False), strict=True):
        for ax, rule in zip(axes, rules, strict=True):
            qps = where(panel, rule=rule).set_index("policy").qps.reindex(policies)
            bars = ax.barh(
                list(map(style.label, policies)), qps.fillna(0), color=list(map(style.colour, policies))
            )
            ax.bar_label(bars, ["" if pd.isna(each) else f"{each:.1f}" for each in qps], padding=2)
            ax.set(xlim=(0, 1.2 * panel.qps.fillna(1).max()), ylim=(len(policies) - 0.4, -0.6))
            ax.grid(visible=False, axis="y")
        axes[0].set_ylabel(style.label(model))
    for ax, text in zip(chart.axes[0], rules.values(), strict=True):
        ax.set_title(text)
    return chart


def _ratios_by_trace(title: str, rows: pd.DataFrame, rules: dict[str, str]) -> Chart:
    rows = rows[rows.policy != "fcfs"]
    rows, policies = rows.assign(trace=rows.trace.map(style.label)), list(rows.policy.unique())
    panel_in = (PAGE_IN / len(rules), 0.4 + 0.17 * rows.trace.nunique())
    chart = Chart(title, rows.model.nunique(), len(rules), panel_in, sharex="row", sharey=True)
    look = {"palette": style.palette(policies), "jitter": False, "size": 4, "alpha": 0.85, "legend": False}
    for axes, (model, panel) in zip(chart.axes, rows.groupby("model", sort=False), strict=True):
        for ax, rule in zip(axes, rules, strict=True):
            sns.stripplot(where(panel, rule=rule), x="ratio", y="trace", hue="policy", ax=ax, **look)
            plots.reference_line(ax, 1, vertical=True)
            ax.grid(visible=True, axis="y")
            ax.set(xlabel="Capacity (× FCFS)" if axes is chart.axes[-1] else "", ylabel="")
        axes[0].set_ylabel(style.label(model))
    for ax, text in zip(chart.axes[0], rules.values(), strict=True):
        ax.set_title(text)
    chart.legend(plots.policy_patches(policies))
    return chart


def _goodput_and_violations(title: str, rows: pd.DataFrame, x: str, x_label: str, unit: str) -> Chart:
    rows, settings = rows.assign(violation_pct=100 * rows.violation_rate), Settings(rows)
    chart = settings.chart(title, 2, 1.5)
    for ax, panel in settings.panels(chart.axes[0], rows):
        plots.policy_lines(ax, panel, x, "goodput_ratio")
        ax.set_ylim(0, 1.1 * ax.get_ylim()[1])
    for ax, panel in settings.panels(chart.axes[1], rows):
        plots.policy_lines(ax, panel, x, "violation_pct")
        ax.set_ylim(-3, 103)
    chart.label_axes(x_label, style.VIOLATIONS)
    chart.axes[0][0].set_ylabel(f"Goodput\n({unit})")
    chart.legend(plots.policy_markers(list(rows.policy.unique())))
    return chart
