"""Goodput and fairness over all traces: Figures 1, 8 and 10, and the public traces."""

import math

import pandas as pd
import seaborn as sns

from analysis.pipeline.run_folder import RunFolder, relative_goodput, source_of, where
from analysis.report import chart as plots
from analysis.report import style
from analysis.report.chart import Chart
from analysis.report.phrases import listing, span
from cascade.traces.workloads import PUBLIC

_KEYS = ["point", "model", "trace"]
_COLUMNS = [*_KEYS, "policy", "instances", "speedup", "synthetic", "goodput_tok_s", "goodput_ratio"]
_BY_CONSTRUCTION = (
    "The matched point is chosen to make FCFS miss, so its ratios are largely set by that choice."
)


def goodput_against_fairness(run: RunFolder) -> Chart:
    rows = relative_goodput(run.focus(), _KEYS)
    chart = Chart(
        f"Goodput against fairness, {style.label(run.trace)} trace", 2, len(run.models), sharex=True
    )
    for ax, panel in chart.panels(rows, "point", "model"):
        markers = {policy: style.marker(policy) for policy in run.policies}
        look = {"palette": style.palette(run.policies), "markers": markers, "s": 70, "legend": False}
        sns.scatterplot(
            panel, x="jain_length", y="goodput_ratio", hue="policy", style="policy", ax=ax, **look
        )
        ax.set_ylim(0, 1.15 * ax.get_ylim()[1])
    chart.label_axes("Jain's index over input lengths", style.GOODPUT_RATIO)
    chart.legend(plots.policy_markers(run.policies))
    studied = where(rows, policy=run.policy)
    caption = (
        f"Over models and operating points, {style.label(run.policy)} has {span(studied.goodput_ratio, '.2f')}× "
        f"FCFS's goodput at a Jain's index of {span(studied.jain_length, '.3f')}. Where no policy misses, the "
        "markers lie on one another."
    )
    return chart.finish(rows[[*_COLUMNS, "jain_length"]], run.source, caption)


def goodput(run: RunFolder) -> Chart:
    rows = _workloads(run)
    chart = _goodput_chart("Goodput and SLO violations", rows, run.policies)
    studied = where(rows, policy=run.policy)
    paper, matched = where(studied, point="paper"), where(studied, point="matched")
    caption = (
        f"At the paper's point, {style.label(run.policy)}'s goodput over FCFS's is: "
        f"{listing(paper, 'model', 'goodput_ratio', '.2f', '×')}. At the matched points it is "
        f"{span(matched.goodput_ratio, '.2f')}×, with {span(matched.violation_rate, '.1%')} of SLOs missed. "
        + _BY_CONSTRUCTION
    )
    if len(prefetch := where(rows, point="paper", policy="fcfs_prefetch")):
        caption += (
            " At the paper's point, merely moving FCFS's restores to the background, with no budget, gives: "
            f"{listing(prefetch, 'model', 'goodput_ratio', '.2f', '×')}."
        )
    return chart.finish(rows[[*_COLUMNS, "violation_rate"]], f"{source_of(rows)} {_BY_CONSTRUCTION}", caption)


def public_traces(run: RunFolder) -> Chart:
    rows = relative_goodput(run.select("main", trace=PUBLIC), _KEYS)
    chart = _goodput_chart("Goodput and SLO violations on real public traces", rows, run.policies)
    means = where(rows, point="matched").groupby("policy", sort=False).violation_rate.mean().reset_index()
    caption = (
        "SLOs follow the paper's rule. At the matched points, the mean share of SLOs missed is: "
        f"{listing(means, 'policy', 'violation_rate', '.0%')}. {_BY_CONSTRUCTION}"
    )
    return chart.finish(rows[[*_COLUMNS, "violation_rate"]], f"{source_of(rows)} {_BY_CONSTRUCTION}", caption)


def fairness(run: RunFolder) -> Chart:
    rows = _workloads(run)
    indexes = {"jain_length": "Over input lengths", "jain_class": "Over classes"}
    chart = Chart("Jain's fairness index", len(run.models), 2, (6.2, 2.0), sharex=True, sharey=True)
    long = rows.melt([*_KEYS, "policy"], list(indexes), "over", "jain")
    for ax, panel in chart.panels(long.assign(over=long.over.map(indexes)), "model", "over"):
        panel = panel.assign(group=_groups(panel, " "))
        look = {"palette": style.palette(run.policies), "dodge": True, "jitter": False, "size": 4.5}
        sns.stripplot(panel, x="group", y="jain", hue="policy", legend=False, ax=ax, **look)
        for x in range(0, panel.group.nunique(), 2):
            ax.axvspan(x - 0.5, x + 0.5, color="0.94", zorder=0)
        ax.set_xlim(-0.5, panel.group.nunique() - 0.5)
        plots.tilt(ax)
    chart.label_axes("Trace, at the matched point unless marked", "Jain's index (1 is even)")
    chart.legend(plots.policy_patches(run.policies))
    least = rows.groupby("policy", sort=False)[list(indexes)].min().reset_index()
    caption = (
        f"The lowest index over input lengths is: {listing(least, 'policy', 'jain_length', '.2f')}. Over classes "
        f"it is: {listing(least, 'policy', 'jain_class', '.2f')}. A trace of one class has 1 there by definition."
    )
    return chart.finish(rows[[*_KEYS, "policy", "synthetic", *indexes]], source_of(rows), caption)


def _workloads(run: RunFolder) -> pd.DataFrame:
    """The paper's point first, and then the matched ones in the paper's order."""
    rows = run.select("main")
    rows = relative_goodput(rows[~rows.trace.isin(PUBLIC) | (rows.trace == run.trace)], _KEYS)
    order = {name: place for place, name in enumerate(run.config["experiment"]["traces"])}
    return rows.iloc[
        rows.trace.map(order).fillna(math.inf).where(rows.point != "paper", -1).argsort(kind="stable")
    ]


def _groups(rows: pd.DataFrame, separator: str) -> "pd.Series[str]":
    names = rows.trace.map(style.label).str.replace(" ", separator)
    return names.where(rows.point != "paper", names + separator + "(paper's point)")


def _goodput_chart(title: str, rows: pd.DataFrame, policies: list[str]) -> Chart:
    rows = rows.assign(group=_groups(rows, "\n"), violation_pct=100 * rows.violation_rate)
    chart = Chart(title, 2 * rows.model.nunique(), 1, (1.15 * rows.group.nunique(), 1.5))
    for i, (model, panel) in enumerate(rows.groupby("model", sort=False)):
        (above,), (below,) = chart.axes[2 * i : 2 * i + 2]
        plots.policy_bars(above, panel, "group", "goodput_ratio")
        plots.policy_bars(below, panel, "group", "violation_pct")
        plots.reference_line(above, 1)
        above.set(title=style.label(model), xlabel="", ylabel="Goodput\n(× FCFS)", xticks=[])
        below.set(xlabel="", ylabel="SLO violations\n(%)", ylim=(0, 100))
        worst_pct = where(panel, point="paper").violation_pct.max()
        if worst_pct < 1:  # or the panel would look as if it had no data
            below.text(0, 8, f"all ≤ {worst_pct:.2g}%", ha="center", size=8)
        for ax in (above, below):
            ax.set_xlim(-0.5, panel.group.nunique() - 0.5)
            if (panel.point == "paper").any():
                ax.axvspan(-0.5, 0.5, color="0.92", zorder=0)
    chart.axes[-1][0].set_xlabel("Trace, at the matched point unless marked")
    chart.legend(plots.policy_patches(policies))
    return chart
