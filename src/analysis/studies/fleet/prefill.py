"""The figure of co-located against separate prefill and decode, each at its best setting."""

from pathlib import Path

import numpy as np
import pandas as pd

from analysis.pipeline.run_folder import RunFolder
from analysis.report import chart as plots
from analysis.report import style
from analysis.report.chart import Chart
from analysis.report.seeds import with_interval
from analysis.studies.fleet import common

_HANDOFF = common.Metric("handoff_share", "Hand-off, of TTFT", is_share=True)
_METRICS = (common.GOODPUT, common.MISSES, common.P99_TTFT, _HANDOFF)
_REQUESTS = common.Metric("qps", "Requests/s")  # for the CSV: a policy may gain goodput by serving fewer
_GROUP = ["trace", "load", "load_unit", "layout"]


def draw(run: RunFolder) -> Chart:
    runs = common.fleet_rows(run)
    is_separate = runs.prefill_instances > 0
    runs["layout"] = is_separate.map({False: "co-located", True: "separate"})
    warmups_s = runs["load.warmup_s"].fillna(0)[is_separate]
    runs["handoff_share"] = runs.folder[is_separate].combine(warmups_s, handoff_share)
    rows = with_best(common.means(runs, ["layout", "policy", "variant"], [*_METRICS, _REQUESTS]))

    traces, policies = rows[rows.is_best].groupby("trace", sort=False), pd.Index(rows.policy.unique())
    title = "Co-located against separate prefill and decode, on the same GPUs"
    chart = Chart(title, len(_METRICS), len(traces), (2.3, 1.35), sharex="col")
    for axes, (trace, panel) in zip(zip(*chart.axes, strict=True), traces, strict=True):
        bars = panel.assign(place=policies.get_indexer(pd.Index(panel.policy)))
        bars = bars.sort_values(["load", "layout", "place"])
        bars["name"] = bars.layout.replace("co-located", "co-loc.") + bars.load.map("\n{:g}".format)
        for ax, metric in zip(axes, _METRICS, strict=True):
            common.policy_bars(ax, bars, "name", metric)
        axes[0].set_title(style.label(trace))
        axes[-1].set_xlabel(common.LOAD_LABELS[panel.load_unit.iloc[0]])
    for row, metric in zip(chart.axes, _METRICS, strict=True):
        row[0].set_ylabel(metric.label)
    chart.legend(plots.policy_patches(list(policies)))
    gains = ", ".join(
        f"{with_interval(ratios, '.2f')} ({style.label(trace)}, {load:g} {unit})"
        for (trace, load, unit, layout), ratios in over_strongest(runs, rows, run.policy).items()
        if layout == "separate"
    )
    caption = (
        "Each bar is at the token budget and the split that give it the most goodput; the CSV has them all. "
        f"With separate prefill, the goodput of {style.label(run.policy)} over that of the strongest other "
        f"policy is {gains}. {common.setting_note(runs)}"
    )
    return chart.finish(rows, common.source_line(runs), caption)


def handoff_share(folder: str, warmup_s: float) -> float:
    """Return the share of all measured requests' TTFT that went to the transfer and the wait for its links."""
    requests = pd.read_parquet(Path(folder, "requests.parquet"), columns=["arrival_s", "ttft_s", "handoff_s"])
    measured = requests[requests.arrival_s >= requests.arrival_s.min() + warmup_s].sum()
    return float(measured.handoff_s / measured.ttft_s) if measured.ttft_s else np.nan


def with_best(rows: pd.DataFrame) -> pd.DataFrame:
    """Mark the variant with the most goodput. It is chosen on the means, so no seed gets one of its own."""
    return rows.assign(is_best=rows.index.isin(rows.groupby([*_GROUP, "policy"]).goodput_tok_s.idxmax()))


def over_strongest(
    runs: pd.DataFrame, rows: pd.DataFrame, policy: str
) -> dict[tuple[object, ...], "pd.Series[float]"]:
    """Return, seed by seed, a policy's goodput over that of the strongest other, both at their best."""
    keys, ratios = [*_GROUP, "policy", "variant"], {}
    for group, best in rows[rows.is_best].groupby(_GROUP, sort=False):
        ours, theirs = (
            runs.merge(side.nlargest(1, "goodput_tok_s")[keys]).set_index("seed").goodput_tok_s
            for side in (best[best.policy == policy], best[best.policy != policy])
        )
        ratios[group] = ours / theirs.where(theirs > 0)
    return ratios
