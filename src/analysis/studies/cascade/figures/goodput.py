"""Goodput against load, and goodput and fairness over all traces: Figures 1, 8 and 10, and the public traces."""

import math

import pandas as pd
import seaborn as sns

from analysis.pipeline.run_folder import RunFolder, relative_goodput, where
from analysis.report import chart as plots
from analysis.report import style
from analysis.report.chart import PAGE_IN, Chart
from analysis.report.phrases import listing, span
from analysis.report.seeds import CONFIDENCE, half_width, mean_over_seeds
from analysis.studies.cascade.figures.common import Settings, main_means, source_line
from cascade.traces.workloads import PUBLIC

_KEYS = ["point", "model", "trace"]
_COLUMNS = [*_KEYS, "policy", "instances", "speedup", "synthetic", "seeds", "goodput_tok_s", "goodput_ratio"]
_BY_CONSTRUCTION = (
    "The matched point is chosen to make FCFS miss, so its ratios are largely set by that choice."
)


def load_curve(run: RunFolder) -> Chart:
    runs = relative_goodput(run.select("load_curve", seed=run.seeds), ["model", "value", "seed"])
    keys = ["model", "policy", "value"]
    measures = {
        "goodput_tok_s": (1e-3, "Goodput (1,000 tokens/s)"),
        "violation_rate": (100, style.VIOLATIONS),
    }
    intervals = runs.groupby(keys)[list(measures)].agg(half_width).add_suffix("_ci95")
    rows = mean_over_seeds(runs, keys).join(intervals, on=keys).sort_values("value", kind="stable")
    title = f"Goodput against load on the paper's clusters, {style.label(run.trace)} trace"
    chart = Chart(
        title, len(measures), len(run.models), (PAGE_IN / len(run.models), 1.65), sharex=True, sharey="row"
    )
    chart.label_axes("Load (requests/s)", "")
    for axes, (column, (scale, name)) in zip(chart.axes, measures.items(), strict=True):
        for ax, model in zip(axes, run.models, strict=True):
            for policy, line in where(rows, model=model).groupby("policy", sort=False):
                mean, half, look = (
                    scale * line[column],
                    scale * line[f"{column}_ci95"],
                    plots.policy_look(str(policy)),
                )
                ax.fill_between(
                    line.qps, mean - half, mean + half, color=look["color"], alpha=0.15, linewidth=0
                )
                ax.plot(line.qps, mean, markeredgewidth=0, **look)
            plots.reference_line(ax, (rows.qps / rows.value).mean(), vertical=True)
        top = 103 if column == "violation_rate" else 1.07 * scale * rows[column].max()
        axes[0].set(ylabel=name, ylim=(-0.03 * top, top or 1))
    for ax, model in zip(chart.axes[0], run.models, strict=True):
        ax.set_title(f"{style.label(model)}, {where(rows, model=model).instances.iloc[0]:.0f} instances")
    chart.legend(plots.policy_markers(list(rows.policy.unique())) | {"Recorded rate": plots.dashed()})
    most = where(rows, value=rows.value.max())
    missed = ", ".join(
        f"{style.label(policy)} {span(each, '.0%')}"
        for policy, each in most.groupby("policy", sort=False).violation_rate
    )
    caption = (
        "The trace is replayed faster or slower on the paper's instance counts, and nothing is tuned to a result. "
        "Past FCFS's peak a goodput ratio keeps growing, so it mostly says how far past one stood. At "
        f"{most.qps.mean():.0f} requests a second, the share of SLOs missed, over the models, is: {missed}. Bands are "
        f"{CONFIDENCE:.0%} intervals over seeds."
    )
    columns = [
        "model",
        "policy",
        "instances",
        "speedup",
        "qps",
        "seeds",
        "goodput_ratio",
        *measures,
        *intervals,
    ]
    return chart.finish(rows[columns], source_line(rows), caption)


def goodput_against_fairness(run: RunFolder) -> Chart:
    rows = main_means(run, trace=run.trace)
    settings = Settings(rows)
    title = f"Goodput against fairness, {style.label(run.trace)} trace"
    chart = settings.chart(title, 1, 1.9, sharex=True, sharey=True)
    for ax, panel in settings.panels(chart.axes[0], rows):
        plots.policy_lines(ax, panel, "jain_length", "goodput_ratio")
    ax.set_ylim(0, 1.1 * ax.get_ylim()[1])
    chart.label_axes("Jain's index, lengths", style.GOODPUT_RATIO)
    chart.legend(plots.policy_markers(run.policies))
    studied = where(rows, policy=run.policy)
    caption = (
        f"Over models and operating points, {style.label(run.policy)} has {span(studied.goodput_ratio, '.2f')}× "
        f"FCFS's goodput at a Jain's index over input lengths of {span(studied.jain_length, '.3f')}. "
        f"{_BY_CONSTRUCTION}{settings.note}"
    )
    return chart.finish(rows[[*_COLUMNS, "jain_length"]], source_line(rows), caption)


def goodput(run: RunFolder) -> Chart:
    rows = _workloads(run)
    chart = _goodput_chart("Goodput and SLO violations", rows, run.policies)
    studied = where(rows, policy=run.policy)
    paper, matched = where(studied, point="paper"), where(studied, point="matched")
    missed = run.config["experiment"]["matched_violation_rate"]
    caption = (
        f"At the paper's point, {style.label(run.policy)}'s goodput over FCFS's is: "
        f"{listing(paper, 'model', 'goodput_ratio', '.2f', '×')}. At the matched points it is "
        f"{span(matched.goodput_ratio, '.2f')}×, with {span(matched.violation_rate, '.1%')} of SLOs missed. There "
        f"FCFS is made to miss {missed:.0%}, so any policy that misses little gets about {1 / (1 - missed):.1f}×: "
        "those groups rank the policies, and do not reproduce the paper's ratio."
    )
    if len(prefetch := where(rows, point="paper", policy="fcfs_prefetch")):
        caption += (
            " At the paper's point, merely moving FCFS's restores to the background, with no budget, gives: "
            f"{listing(prefetch, 'model', 'goodput_ratio', '.2f', '×')}."
        )
    return chart.finish(
        rows[[*_COLUMNS, "violation_rate"]], f"{source_line(rows)} {_BY_CONSTRUCTION}", caption
    )


def public_traces(run: RunFolder) -> Chart:
    rows = main_means(run, trace=PUBLIC)
    chart = _goodput_chart("Goodput and SLO violations on real public traces", rows, run.policies)
    means = where(rows, point="matched").groupby("policy", sort=False).violation_rate.mean().reset_index()
    caption = (
        "SLOs follow the paper's rule. At the matched points, the mean share of SLOs missed is: "
        f"{listing(means, 'policy', 'violation_rate', '.0%')}. {_BY_CONSTRUCTION}"
    )
    return chart.finish(
        rows[[*_COLUMNS, "violation_rate"]], f"{source_line(rows)} {_BY_CONSTRUCTION}", caption
    )


def fairness(run: RunFolder) -> Chart:
    rows = _workloads(run)
    # With one class the index over classes is 1 by definition.
    mixes = rows[rows.filter(like="attainment_by_class.").count(axis="columns") > 1]
    indexes = {"jain_length": ("over input lengths", rows), "jain_class": ("over classes", mixes)}
    drawn = {column: each for column, each in indexes.items() if len(each[1])}
    widths = [_groups(part).nunique() for _, part in drawn.values()]
    sharing = {"sharex": "col", "sharey": True, "width_ratios": widths}
    chart = Chart(
        "Jain's fairness index", len(run.models), len(drawn), (PAGE_IN / len(drawn), 1.45), **sharing
    )
    look = {
        "palette": style.palette(run.policies),
        "dodge": True,
        "jitter": False,
        "size": 3,
        "legend": False,
    }
    for axes, model in zip(chart.axes, run.models, strict=True):
        for ax, groups, (column, (name, part)) in zip(axes, widths, drawn.items(), strict=True):
            panel = where(part.assign(group=_groups(part)), model=model)
            sns.stripplot(panel, x="group", y=column, hue="policy", ax=ax, **look)
            for x in range(0, groups, 2):
                ax.axvspan(x - 0.5, x + 0.5, color="0.94", zorder=0)
            ax.set(title=f"{style.label(model)}, {name}", xlim=(-0.5, groups - 0.5))
            plots.tilt(ax, 50)
    chart.label_axes("Trace, at the matched point unless marked", "Jain's index")
    chart.legend(plots.policy_patches(run.policies))
    least = rows.groupby("policy", sort=False)[list(indexes)].min().reset_index()
    caption = (
        f"The lowest index over input lengths is: {listing(least, 'policy', 'jain_length', '.2f')}. Over classes "
        f"it is: {listing(least, 'policy', 'jain_class', '.2f')}. A trace of one class has 1 there by definition, "
        "and is left out."
    )
    return chart.finish(rows[[*_KEYS, "policy", "synthetic", "seeds", *indexes]], source_line(rows), caption)


def _workloads(run: RunFolder) -> pd.DataFrame:
    """The paper's point first, and then the matched ones in the paper's order."""
    rows = main_means(run)
    rows = rows[~rows.trace.isin(PUBLIC) | (rows.trace == run.trace)]
    order = {name: place for place, name in enumerate(run.config["experiment"]["traces"])}
    return rows.iloc[
        rows.trace.map(order).fillna(math.inf).where(rows.point != "paper", -1).argsort(kind="stable")
    ]


def _groups(rows: pd.DataFrame) -> "pd.Series[str]":
    names = rows.trace.map(style.label)
    return names.where(rows.point != "paper", names + ",\npaper's point")


def _goodput_chart(title: str, rows: pd.DataFrame, policies: list[str]) -> Chart:
    """FCFS's own ratio is 1 by definition, so it is a line and not a bar."""
    rows = rows.assign(group=_groups(rows), violation_pct=100 * rows.violation_rate)
    groups, width_in = rows.group.nunique(), plots.COLUMN_IN if rows.group.nunique() <= 3 else PAGE_IN
    chart = Chart(
        title, 2 * rows.model.nunique(), 1, (width_in, 1.0 + 0.3 / rows.model.nunique()), sharex=True
    )
    for i, (model, panel) in enumerate(rows.groupby("model", sort=False)):
        (above,), (below,) = chart.axes[2 * i : 2 * i + 2]
        ratios = panel.goodput_ratio.where(panel.policy != "fcfs")
        plots.policy_bars(above, panel.assign(ratio=ratios), "group", "ratio")
        plots.policy_bars(below, panel, "group", "violation_pct")
        plots.reference_line(above, 1)
        above.set(title=style.label(model), xlabel="", ylabel="Goodput\n(× FCFS)")
        below.set(xlabel="", ylabel="Violations\n(%)", ylim=(0, 100))
        worst_pct = where(panel, point="paper").violation_pct.max()
        if worst_pct < 1:  # or the group would look as if it had no data
            below.text(0, 8, f"all under\n{math.floor(10 * worst_pct + 1) / 10:g}%", ha="center")
        for ax in (above, below):
            ax.set_xlim(-0.5, groups - 0.5)
            if (panel.point == "paper").any():
                ax.axvspan(-0.5, 0.5, color="0.92", zorder=0)
    below.set_xlabel("Trace, at the matched point unless marked")
    plots.tilt(below, 25)
    chart.legend(plots.policy_patches(policies))
    return chart
