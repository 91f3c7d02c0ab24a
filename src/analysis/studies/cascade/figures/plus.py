"""The capacity of `cascade_plus`, which is not in the paper. The column `entrant` names a policy and its tuning."""

from pathlib import Path

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from analysis.pipeline.outputs import PLUS_FIGURE
from analysis.pipeline.run_folder import RunFolder, source_of, where
from analysis.report import chart as plots
from analysis.report import style
from analysis.report.chart import Chart
from analysis.report.phrases import listing, number, span
from analysis.studies.cascade.plus import PLUS, PUBLISHED
from cascade.results.csvs import read_csv

_KEYS = ["model", "trace", "seed"]
_TUNED = f"{PUBLISHED}: best budget"


def write_plus_figure(run_folder: Path, out: Path) -> None:
    plus_capacity(run_folder).save(out / PLUS_FIGURE)


def run_plus_capacity(run: RunFolder) -> Chart:
    return plus_capacity(run.path)


def plus_capacity(run_folder: Path) -> Chart:
    rows = read_csv(run_folder / "beyond.csv")
    published_qps = rows[_KEYS].merge(where(rows, entrant=PUBLISHED), on=_KEYS, how="left").qps
    rows = rows.assign(ratio=rows.qps / published_qps, bound_ratio=rows.bound_qps / published_qps)
    trace, models = rows.trace.iloc[0], rows.model.unique()
    focus, others = where(rows, trace=trace), rows[(rows.trace != trace) & (rows.entrant != PUBLISHED)]
    height_in = 0.6 + 0.2 * max(focus.entrant.nunique(), others.trace.nunique())
    title = "Capacity of Cascade+, on seeds that it was not tuned on"
    chart = Chart(
        title,
        1 + (not others.empty),
        len(models),
        (plots.PAGE_IN / len(models), height_in),
        sharex="row",
        sharey="row",
    )
    for column, model in enumerate(models):
        _policies(chart.axes[0][column], where(focus, model=model))
        chart.axes[0][column].set_title(f"{style.label(model)}, {style.label(trace)}")
        if not others.empty:
            _traces(chart.axes[1][column], where(others, model=model))
            chart.axes[1][column].set_title(f"{style.label(model)}, other traces")
    chart.label_axes("Capacity (× Cascade)", "")
    marks = {
        "One seed": Line2D([], [], color="0.6", marker="o", linestyle=""),
        "Throughput bound": plots.dashed(),
    }
    tuned = (
        {} if others.empty else {style.variant_label(_TUNED): plots.policy_patches([PUBLISHED])["Cascade"]}
    )
    chart.legend(({} if others.empty else plots.policy_patches([PLUS])) | tuned | marks)
    return chart.finish(rows.drop(columns="source"), source_of(rows), _caption(focus))


def _policies(ax: Axes, rows: pd.DataFrame) -> None:
    rows = rows.assign(entrant=rows.entrant.map(style.variant_label))
    colours = style.palette(rows.policy.unique())
    look = {"palette": colours, "saturation": 1, "errorbar": None, "legend": False}
    sns.barplot(rows, x="ratio", y="entrant", hue="policy", ax=ax, **look)
    sns.stripplot(rows, x="ratio", y="entrant", color="0.6", size=3, jitter=False, ax=ax)
    for bars in ax.containers:
        ax.bar_label(bars, fmt="%.2f×", label_type="center", color="white")  # type: ignore[arg-type]
    plots.reference_line(ax, rows.bound_ratio.mean(), vertical=True)


def _traces(ax: Axes, rows: pd.DataFrame) -> None:
    rows = rows.assign(trace=rows.trace.map(style.label))
    look = {
        "palette": style.palette(rows.policy.unique()),
        "saturation": 1,
        "errorbar": None,
        "legend": False,
    }
    sns.barplot(rows, x="ratio", y="trace", hue="policy", ax=ax, **look)
    ax.axvline(1, color="0.6", linewidth=0.8)


def _caption(rows: pd.DataFrame) -> str:
    plus, published = (where(rows, entrant=name).set_index(_KEYS) for name in (PLUS, PUBLISHED))
    mean = rows.assign(log=np.log(rows.ratio)).groupby("entrant").log.mean(skipna=False).map(np.exp)
    by_model = plus.groupby("model", sort=False).ratio.mean().reset_index()
    caption = (
        f"Cascade+ carries {number(mean[PLUS], '.2f')}× the load of Cascade as published, as a geometric mean "
        f"({listing(by_model, 'model', 'ratio', '.2f', '×')}), and {number(mean[PLUS] / mean[_TUNED], '.2f')}× that "
        f"of Cascade with its best fixed token budget. It reaches {span(plus.qps / plus.bound_qps, '.0%')} of the "
        "throughput bound."
    )
    if "overload_goodput_tok_s" not in rows:
        return caption
    return (
        f"{caption} In overload it has {span(plus.overload_goodput_tok_s / published.overload_goodput_tok_s, '.2f')}× "
        f"Cascade's goodput, and a Jain index over input lengths of {span(plus.overload_jain_length, '.3f')}."
    )
