"""Who misses, and why, on the studied trace: Figures 9, 11, 12 and 16."""

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator

from analysis.pipeline.run_folder import RunFolder, where
from analysis.report import chart as plots
from analysis.report import style
from analysis.report.chart import Chart
from analysis.report.phrases import listing, span
from analysis.studies.cascade.design import POINTS
from analysis.studies.cascade.figures.common import Settings, main_means, source_line
from cascade.results.causes import CAUSES, LARGEST_CAUSES
from cascade.results.metrics import LENGTH_BINS

_KEYS = ["point", "model", "policy"]
_TTFT_EDGES_S = np.logspace(-3, 5, 65)
_INDIGO, _OLIVE, _WINE, _TEAL = style.OTHER_COLOURS
_CAUSE_COLOURS = {
    "queueing": _INDIGO,
    "restore": _OLIVE,
    "preemption": _WINE,
    "prefill": _TEAL,
    "handoff": "#CC6677",
    "compound": "#CCCCCC",
    "intrinsic": "#88CCEE",
    "tpot": "#DDCC77",
    "rejected": "#000000",
}


def ttft_by_class(run: RunFolder) -> Chart:
    frames, tails = [], []
    for point in POINTS:
        for policy in run.policies:
            requests = run.requests(point, run.model, policy, ["class", "ttft_s"]).dropna()
            for name in run.classes:
                ttft_s = requests.ttft_s[requests["class"] == name].clip(*_TTFT_EDGES_S[[0, -1]])
                counts = np.histogram(ttft_s, _TTFT_EDGES_S)[0]
                bins = {"ttft_s": np.sqrt(_TTFT_EDGES_S[1:] * _TTFT_EDGES_S[:-1]), "requests": counts}
                frames.append(pd.DataFrame({"point": point, "class": name, "policy": policy, **bins}))
            tails.append({"point": point, "policy": policy, "p99_s": requests.ttft_s.quantile(0.99)})
    rows = pd.concat(frames, ignore_index=True)
    used_s = rows.ttft_s[rows.requests > 0]
    rows = rows[rows.ttft_s.between(used_s.min() / 1.5, used_s.max() * 1.5)]
    title = f"TTFT by class, {style.label(run.model)} on the {style.label(run.trace)} trace"
    chart = Chart(title, 2, len(run.classes), (1.75, 1.5), sharex=True)
    for ax, panel in chart.panels(rows, "point", "class"):
        colours = style.palette(run.policies)
        sns.lineplot(panel, x="ttft_s", y="requests", hue="policy", palette=colours, legend=False, ax=ax)
        slo_s = run.focus(model=run.model)[f"slo.{panel['class'].iloc[0]}.ttft_s"].max()
        plots.reference_line(ax, slo_s, vertical=True)
        plots.log_axis(ax, "x")
        ax.xaxis.set_major_locator(LogLocator(100, numticks=9))
        ax.set_title(ax.get_title().replace(", ", ",\n"))
    chart.label_axes("TTFT (s)", "Requests")
    chart.legend(plots.policy_patches(run.policies) | {"Class SLO": plots.dashed()})
    paper = where(pd.DataFrame(tails), point="paper")
    caption = (
        "With 8 bins a decade. The p99 TTFT of all classes at the paper's point: "
        f"{listing(paper, 'policy', 'p99_s', ',.1f', ' s')}."
    )
    return chart.finish(rows, source_line(run.focus(model=run.model)), caption)


def violation_causes(run: RunFolder) -> Chart:
    runs = main_means(run, trace=run.trace)
    rules = {
        "violations": ("By sole cause", "violations_by_cause", CAUSES),
        "violations_as_largest_cause": ("By largest cause", "violations_by_largest_cause", LARGEST_CAUSES),
    }
    counts = [
        _long(runs, prefix, causes, "cause", column).set_index([*_KEYS, "cause"])
        for column, (_, prefix, causes) in rules.items()
        if run.suffixes(prefix)  # an earlier release has only the first
    ]
    rows = pd.concat(counts, axis="columns").fillna(0).reset_index()
    columns, settings = [column for column in rules if column in rows], Settings(runs)
    title = f"SLO violations by cause, {style.label(run.trace)} trace"
    chart = settings.chart(title, len(columns), 0.45 + 0.16 * len(run.policies), sharex=True, sharey=True)
    chart.label_axes("Share of violations (%)", "")
    for axes, column in zip(chart.axes, columns, strict=True):
        for ax, panel in settings.panels(axes, rows):
            _shares(ax, panel.pivot(index="policy", columns="cause", values=column).reindex(run.policies))
        axes[0].set_ylabel(rules[column][0])
    seen = set(rows.cause[rows[columns].any(axis="columns")])
    chart.legend(plots.patches({cause: c for cause, c in _CAUSE_COLOURS.items() if cause in seen}))
    keys = [*_KEYS, "shrunk"]
    free = run.select("free_restores")[[*keys, "violation_rate"]]
    fcfs = run.focus(policy="fcfs")[[*keys, "violation_rate", "requests"]].merge(
        free, on=keys, suffixes=("", "_free")
    )
    gone = fcfs.assign(count=(fcfs.violation_rate - fcfs.violation_rate_free) * fcfs.requests)
    vanished = " ".join(
        f"At the {style.label(point)}: {listing(part, 'model', 'count', ',.0f')}."
        for point, part in gone.groupby("point", sort=False)
    )
    caption = (
        "The number beside a bar counts its violations. An overhead is the sole cause if removing it, and no "
        "other, would have met the SLO. In a long queue, the wait and the stalls met on the way may each exceed the "
        "SLO, which is compound. The largest cause is the largest part of a late request's TTFT. Restores also "
        f"build the queues: with free restores, this many of FCFS's violations vanish on the first seed. {vanished}"
    )
    return chart.finish(rows[rows.cause.isin(seen) | (not seen)], source_line(runs), caption + settings.note)


def _shares(ax: Axes, counts: pd.DataFrame) -> None:
    """Draw a bar for each policy, split by cause, with its total beside it."""
    totals, left = counts.sum(axis="columns"), np.zeros(len(counts))
    names = [style.label(policy) for policy in counts.index]
    for cause in [cause for cause in _CAUSE_COLOURS if cause in counts]:
        share_pct = (100 * counts[cause] / totals).fillna(0).to_numpy()
        ax.barh(names, share_pct, left=left, color=_CAUSE_COLOURS[cause])
        left = left + share_pct
    for y, total in enumerate(totals):
        ax.text(143, y, f"{total:,.0f}", ha="right", va="center", size=style.SMALL_PT)
    ax.set(xlim=(0, 145), xticks=[0, 50, 100], ylim=(len(names) - 0.5, -0.5))
    ax.grid(visible=False)


def violations_by_length(run: RunFolder) -> Chart:
    runs = main_means(run, trace=run.trace)
    rows = _long(runs, "attainment_by_length", LENGTH_BINS, "bin", "attainment").dropna()
    rows = rows.assign(violation_pct=100 * (1 - rows.pop("attainment")))
    title, settings = f"SLO violations by input length, {style.label(run.trace)} trace", Settings(runs)
    chart = settings.chart(title, 1, 2.1, sharex=True, sharey=True)
    for ax, panel in settings.panels(chart.axes[0], rows):
        plots.policy_lines(ax, panel, "bin", "violation_pct")
        ax.set_ylim(-3, 103)
        plots.tilt(ax, 45)
    chart.label_axes("Input length (percentile)", style.VIOLATIONS)
    chart.legend(plots.policy_markers(run.policies))
    studied = where(rows, policy=run.policy)
    caption = (
        f"Over bins and models, {style.label(run.policy)} misses "
        f"{span(where(studied, point='paper').violation_pct, '.1f')}% at the paper's point and "
        f"{span(where(studied, point='matched').violation_pct, '.1f')}% at the matched point.{settings.note}"
    )
    return chart.finish(rows, source_line(runs), caption)


def attainment_by_class(run: RunFolder) -> Chart:
    runs = main_means(run, trace=run.trace)
    rows = _long(runs, "attainment_by_class", tuple(run.classes), "class", "attainment")
    rows = rows.assign(attainment_pct=100 * rows.pop("attainment"))
    title, settings = f"SLO attainment by class, {style.label(run.trace)} trace", Settings(runs)
    chart = settings.chart(title, 1, 2.0, sharex=True, sharey=True)
    for ax, panel in settings.panels(chart.axes[0], rows):
        plots.policy_bars(ax, panel, "class", "attainment_pct")
        plots.tilt(ax)
    chart.label_axes("", "SLO attainment (%)")
    chart.legend(plots.policy_patches(run.policies))
    worst = where(rows, point="matched").groupby("policy", sort=False).attainment_pct.min().reset_index()
    caption = (
        "At the matched point, the worst class of any model attains: "
        f"{listing(worst, 'policy', 'attainment_pct', '.0f', '%')}.{settings.note}"
    )
    return chart.finish(rows, source_line(runs), caption)


def _long(runs: pd.DataFrame, prefix: str, groups: tuple[str, ...], name: str, value: str) -> pd.DataFrame:
    """Unfold the summary's `prefix` object into a row for each run and group."""
    columns = [f"{prefix}.{group}" for group in groups if f"{prefix}.{group}" in runs]
    rows = runs.melt(_KEYS, columns, name, value)
    return rows.assign(**{name: rows[name].str.removeprefix(f"{prefix}.")})
