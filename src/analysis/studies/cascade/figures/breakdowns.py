"""Who misses, and why, on the studied trace: Figures 9, 11, 12 and 16."""

import numpy as np
import pandas as pd
import seaborn as sns

from analysis.pipeline.run_folder import RunFolder, where
from analysis.report import chart as plots
from analysis.report import style
from analysis.report.chart import Chart
from analysis.report.phrases import listing, span
from analysis.studies.cascade.design import POINTS
from cascade.results.causes import CAUSES
from cascade.results.metrics import LENGTH_BINS

_KEYS = ["point", "model", "policy"]
_TTFT_EDGES_S = np.logspace(-3, 5, 65)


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
    chart = Chart(title, 2, len(run.classes), (2.9, 2.2), sharex=True)
    for ax, panel in chart.panels(rows, "point", "class"):
        colours = style.palette(run.policies)
        sns.lineplot(panel, x="ttft_s", y="requests", hue="policy", palette=colours, legend=False, ax=ax)
        slo_s = run.focus(model=run.model)[f"slo.{panel['class'].iloc[0]}.ttft_s"].max()
        plots.reference_line(ax, slo_s, vertical=True)
        plots.log_axis(ax, "x")
    chart.label_axes("TTFT (s)", "Requests (8 bins a decade)")
    chart.legend(plots.policy_patches(run.policies) | {"Class SLO": plots.dashed()})
    paper = where(pd.DataFrame(tails), point="paper")
    caption = f"The p99 TTFT of all classes at the paper's point: {listing(paper, 'policy', 'p99_s', ',.1f', ' s')}."
    return chart.finish(rows, run.source, caption)


def violation_causes(run: RunFolder) -> Chart:
    rows = _long(run, "violations_by_cause", CAUSES, "cause", "violations")
    rows = rows[rows.groupby("cause").violations.transform("sum") > 0] if rows.violations.any() else rows
    title = f"SLO violations by cause, {style.label(run.trace)} trace"
    chart = Chart(title, 2, len(run.models), (4.2, 2.3), sharex=True, sharey=True)
    for ax, panel in chart.panels(rows, "point", "model"):
        plots.policy_bars(ax, panel.assign(cause=panel.cause.replace("tpot", "TPOT")), "cause", "violations")
        ax.set_ylim(0.7, 2 * max(rows.violations.max(), 5))
        plots.log_axis(ax, "y")
        plots.tilt(ax)
    chart.label_axes("Cause", "Violations (requests)")
    chart.legend(plots.policy_patches(run.policies))
    fcfs = run.focus(policy="fcfs").merge(run.select("free_restores"), on=_KEYS, suffixes=("", "_free"))
    gone = fcfs.assign(count=(fcfs.violation_rate - fcfs.violation_rate_free) * fcfs.requests)
    caption = (
        "An overhead is the cause if removing it, and no other, would have met the SLO. In a long queue, the wait "
        "and the stalls met on the way may each exceed the SLO, which is compound. When the run is repeated with "
        "free restores, this many of FCFS's violations vanish at the paper's point: "
        f"{listing(where(gone, point='paper'), 'model', 'count', ',.0f')}. At the matched point: "
        f"{listing(where(gone, point='matched'), 'model', 'count', ',.0f')}."
    )
    return chart.finish(rows, run.source, caption)


def violations_by_length(run: RunFolder) -> Chart:
    rows = _long(run, "attainment_by_length", LENGTH_BINS, "bin", "attainment").dropna()
    rows = rows.assign(violation_pct=100 * (1 - rows.pop("attainment")))
    title = f"SLO violations by input length, {style.label(run.trace)} trace"
    chart = Chart(title, 2, len(run.models), (3.7, 2.3), sharex=True, sharey=True)
    for ax, panel in chart.panels(rows, "point", "model"):
        plots.policy_lines(ax, panel, "bin", "violation_pct")
        ax.set_ylim(-3, 103)
    chart.label_axes("Input length (percentile)", style.VIOLATIONS)
    chart.legend(plots.policy_markers(run.policies))
    studied = where(rows, policy=run.policy)
    caption = (
        f"Over bins and models, {style.label(run.policy)} misses "
        f"{span(where(studied, point='paper').violation_pct, '.1f')}% at the paper's point and "
        f"{span(where(studied, point='matched').violation_pct, '.1f')}% at the matched point."
    )
    return chart.finish(rows, run.source, caption)


def attainment_by_class(run: RunFolder) -> Chart:
    rows = _long(run, "attainment_by_class", tuple(run.classes), "class", "attainment")
    rows = rows.assign(attainment_pct=100 * rows.pop("attainment"))
    title = f"SLO attainment by class, {style.label(run.trace)} trace"
    chart = Chart(title, 2, len(run.models), (3.8, 2.2), sharex=True, sharey=True)
    for ax, panel in chart.panels(rows, "point", "model"):
        plots.policy_bars(ax, panel, "class", "attainment_pct")
    chart.label_axes("Class", "SLO attainment (%)")
    chart.legend(plots.policy_patches(run.policies))
    worst = where(rows, point="matched").groupby("policy", sort=False).attainment_pct.min().reset_index()
    caption = (
        "At the matched point, the worst class of any model attains: "
        f"{listing(worst, 'policy', 'attainment_pct', '.0f', '%')}."
    )
    return chart.finish(rows, run.source, caption)


def _long(run: RunFolder, prefix: str, groups: tuple[str, ...], name: str, value: str) -> pd.DataFrame:
    """Unfold the summary's `prefix` object into a row for each run and group."""
    columns = [f"{prefix}.{group}" for group in groups if group in run.suffixes(prefix)]
    rows = run.focus().melt(_KEYS, columns, name, value)
    return rows.assign(**{name: rows[name].str.removeprefix(f"{prefix}.")})
