"""Why a budget helps, and how well it is estimated: Figures 4, 5 and 7."""

import numpy as np
import pandas as pd
import seaborn as sns

from analysis.pipeline.run_folder import RunFolder, where
from analysis.report import chart as plots
from analysis.report import style
from analysis.report.chart import Chart
from analysis.report.phrases import listing, number, span
from analysis.studies.cascade.design import POINTS
from analysis.studies.cascade.figures.common import source_line

_QUANTILES = np.linspace(0.005, 0.995, 199)
_REGIMES = {
    "zero_load_recompute": "Zero load, recompute",
    "actual_load_recompute": "Actual load, recompute",
    "actual_load": "Actual load, prefix reuse",
    "max_load": "Maximum load, prefix reuse",
}


def restore_by_tier(run: RunFolder) -> Chart:
    rows = run.characteristic("long_prompt")
    speeds = rows.link_gb_s.map(lambda gb_s: "" if pd.isna(gb_s) else f", {gb_s:g} GB/s")
    rows = rows.assign(ttft_s=rows.compute_s + rows.transfer_s, origin=rows.tier + speeds)
    cold, hits = rows.iloc[0], rows.iloc[1:]
    slo_s = loosest_slo_s(run)
    title = f"A 64k-token prompt on an idle {style.label(run.model)} instance"
    chart = Chart(title, 1, hits.cached_share.nunique(), (2.3, 2.1), sharey=True)
    for ax, (share, panel) in zip(chart.axes[0], hits.groupby("cached_share"), strict=True):
        panel = pd.concat([rows.iloc[:1].assign(origin="No reuse"), panel])
        for column, colour in (("ttft_s", style.OTHER_COLOURS[1]), ("compute_s", style.OTHER_COLOURS[0])):
            sns.barplot(panel, x="origin", y=column, color=colour, saturation=1, ax=ax)
        plots.reference_line(ax, slo_s)
        ax.set_title(f"{share:.0%} of the prompt cached")
        plots.tilt(ax)
    chart.label_axes("Where the prefix is", "TTFT (s)")
    parts = plots.patches({"Prefill": style.OTHER_COLOURS[0], "Restore": style.OTHER_COLOURS[1]})
    chart.legend(parts | {"Loosest class SLO": plots.dashed()})
    most = where(hits, cached_share=hits.cached_share.max())
    caption = (
        f"With no reuse the prompt takes {cold.ttft_s:.2f} s, against a loosest SLO of {slo_s:.2f} s. With "
        f"{most.cached_share.iloc[0]:.0%} cached: {listing(most, 'origin', 'ttft_s', '.2f', ' s')}."
    )
    timing = run.source.partition("; ")[2]
    source = f"Computed for a synthetic request from Eq. 6 and assumed link speeds; {timing}"
    return chart.finish(rows.drop(columns="origin"), source, caption)


def loosest_slo_s(run: RunFolder) -> float:
    runs = run.focus(model=run.model)
    return max(float(runs[f"slo.{name}.ttft_s"].max()) for name in run.classes)


def blocking_and_budget(run: RunFolder) -> Chart:
    frames = []
    for model in run.models:
        for point in POINTS:
            columns = ["queue_s", "ttft_slo_s", "idle_ttft_s", "status"]
            requests = where(run.requests(point, model, "fcfs", columns), status="completed")
            series = {f"queueing_{point}": requests.queue_s}
            if point == "paper":
                series["budget"] = requests.ttft_slo_s - requests.idle_ttft_s
            for name, times_s in series.items():
                values = {"quantile": _QUANTILES, "time_s": times_s.quantile(_QUANTILES).to_numpy()}
                frames.append(pd.DataFrame({"model": model, "quantity": name, **values}))
    rows = pd.concat(frames)
    titles = {
        "queueing_paper": "Queueing under FCFS, paper's point",
        "queueing_matched": "Queueing under FCFS, matched point",
        "budget": "Intrinsic budget: SLO − idle TTFT",
    }
    title = f"Head-of-line delay and intrinsic budget, {style.label(run.trace)} trace"
    chart = Chart(title, 1, len(titles), (2.3, 1.8), sharex=True, sharey=True)
    colours = style.model_palette(run.models)
    for ax, (quantity, panel_title) in zip(chart.axes[0], titles.items(), strict=True):
        panel = where(rows, quantity=quantity)
        x, y = panel.time_s.clip(lower=1e-3).to_numpy(), 100 * panel["quantile"].to_numpy()
        sns.lineplot(
            x=x, y=y, hue=panel.model.to_numpy(), palette=colours, estimator=None, legend=False, ax=ax
        )
        ax.set_title(panel_title)
        plots.log_axis(ax, "x")
    chart.label_axes("Time (s), 1 ms at least", "Requests at or below (%)")
    chart.legend(plots.patches(colours))
    p90, budgets = rows[np.isclose(rows["quantile"], 0.9)], where(rows, quantity="budget")
    caption = (
        "The p90 queueing delay under FCFS at the paper's point is: "
        f"{listing(where(p90, quantity='queueing_paper'), 'model', 'time_s', '.3g', ' s')}. At the matched point: "
        f"{listing(where(p90, quantity='queueing_matched'), 'model', 'time_s', '.3g', ' s')}. Median budgets are "
        f"{span(budgets[np.isclose(budgets['quantile'], 0.5)].time_s, '.2f')} s, and the largest "
        f"{budgets.time_s.max():.1f} s."
    )
    return chart.finish(rows, source_line(run.focus(policy="fcfs")), caption)


def estimator(run: RunFolder) -> Chart:
    rows = run.characteristic("estimator")
    title = f"The TTFT estimator on requests it was not fitted on, {style.label(run.model)}"
    chart = Chart(title, 1, len(_REGIMES), (1.75, 1.75), sharex=True, sharey=True)
    for ax, (regime, name) in zip(chart.axes[0], _REGIMES.items(), strict=True):
        panel = where(rows, regime=regime)
        sns.scatterplot(panel, x="actual_s", y="predicted_s", s=3, linewidth=0, alpha=0.5, ax=ax)
        ends = [rows.actual_s.min(), rows.actual_s.max()]
        ax.plot(ends, ends, color="black", linestyle="--", linewidth=0.8)
        score = f"MAE {1e3 * panel.mae_s.iloc[0]:.1f} ms\nR {number(panel.pearson_r.iloc[0], '.4f')}"
        ax.text(0.05, 0.95, score, transform=ax.transAxes, va="top")
        ax.set_title(name)
        plots.log_axis(ax, "x")
        plots.log_axis(ax, "y")
    chart.label_axes("Simulated prefill time (s)", "Predicted, before γ (s)")
    scores = rows.drop_duplicates("regime")
    caption = (
        f"Over {scores.requests.iloc[0]:,} requests, of which a sample is drawn, the mean absolute error is "
        f"{span(1e3 * scores.mae_s, '.1f')} ms and R is {span(scores.pearson_r, '.4f')}. This is agreement with "
        "the simulator, and not with a GPU."
    )
    return chart.finish(rows, run.source, caption)
