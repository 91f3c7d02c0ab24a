"""What the fleet study's figures share: their rows, their means and the words for their setting."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.axes import Axes

from analysis.pipeline.run_folder import RunFolder, source_of
from analysis.report import chart as plots
from analysis.report import style
from analysis.report.phrases import span
from analysis.report.seeds import half_width


class Metric(NamedTuple):
    column: str
    label: str
    is_share: bool = False
    is_log: bool = False

    def scale(self, ax: Axes, which: str) -> None:
        """Set up the "x" or the "y" axis, once the marks are drawn."""
        if self.is_log:
            plots.log_axis(ax, which)
        if self.is_share:  # an interval may reach past what is possible
            low, high = getattr(ax, f"get_{which}lim")()
            ax.set(**{f"{which}lim": (max(low, 0), min(high, 1.02))})
            getattr(ax, f"{which}axis").set_major_formatter(lambda share, _: f"{100 * share:g}%")


HITS = Metric("cached_share", "Hit ratio", is_share=True)
MISSES = Metric("violation_rate", "SLO violations", is_share=True)
GOODPUT = Metric("goodput_tok_s", "Goodput (tokens/s)")
THROUGHPUT = Metric("throughput_tok_s", "Throughput (tokens/s)")
MEAN_TTFT = Metric("ttft_mean_s", "Mean TTFT (s)", is_log=True)
P99_TTFT = Metric("ttft_p99_s", "p99 TTFT (s)", is_log=True)
LOAD_LABELS = {"sessions": "Sessions in flight", "requests/s": "Requests/s"}


def fleet_rows(run: RunFolder) -> pd.DataFrame:
    """Return the simulations, each with its `load` and `load_unit`."""
    rows = run.metrics.copy()
    is_closed = rows.concurrency.notna()
    return rows.assign(
        prefill_instances=rows.reindex(columns=["prefill_instances"]).prefill_instances.fillna(0),
        load=rows.concurrency.where(is_closed, rows.qps.round(1)),
        load_unit=is_closed.map({True: "sessions", False: "requests/s"}),
    )


def means(rows: pd.DataFrame, keys: Sequence[str], metrics: Sequence[Metric]) -> pd.DataFrame:
    """Return each metric's mean over seeds, with half of its interval as `COLUMN_ci95`."""
    groups = rows.groupby(["trace", "load", "load_unit", *keys], sort=False)
    columns = {"seeds": ("seed", "size")} | {
        name: (metric.column, how)
        for metric in metrics
        for name, how in ((metric.column, "mean"), (f"{metric.column}_ci95", half_width))
    }
    return groups.agg(**columns).reset_index()


def policy_bars(ax: Axes, rows: pd.DataFrame, by: str, metric: Metric, *, horizontal: bool = False) -> None:
    """Draw a group of bars for each value of `by`, with a bar and its interval for each policy."""
    names, policies = pd.Index(rows[by].unique()), rows.groupby("policy", sort=False)
    width = 0.8 / len(policies)
    along, across = "yx" if horizontal else "xy"
    for i, (policy, bars) in enumerate(policies):
        places = names.get_indexer(pd.Index(bars[by])) - 0.4 + width * (i + 0.5)
        errors = bars[f"{metric.column}_ci95"].fillna(0)
        look: dict[str, Any] = {f"{across}err": errors, "error_kw": {"linewidth": 0.5}}
        draw = ax.barh if horizontal else ax.bar
        draw(places, bars[metric.column], width, color=style.colour(str(policy)), **look)
    getattr(ax, f"set_{along}ticks")(range(len(names)), names)
    ax.set(**{f"{along}lim": (len(names) - 0.5, -0.5) if horizontal else (-0.5, len(names) - 0.5)})
    ax.grid(visible=False, axis="y" if horizontal else "x")
    metric.scale(ax, across)
    foot = 10 ** math.floor(math.log10(rows[metric.column].min())) if metric.is_log else 0
    getattr(ax, f"set_{across}lim")(foot)


def source_line(rows: pd.DataFrame) -> str:
    return (
        f"{source_of(rows)} The context, the SLOs, and the sizes and speeds of pools and links are assumed."
    )


def setting_note(rows: pd.DataFrame) -> str:
    first, seeds = rows.iloc[0], rows.seed.nunique()
    gpus = (rows.instances + rows.prefill_instances) * rows.tensor_parallel
    spread = f"Where a seed changes a run, a mark is the mean of {seeds}, with Student's 95% interval."
    return (
        f"{style.label(first.model)} on {span(gpus, 'g')} GPUs, with SLOs of "
        f"{first['slo.ttft_s']:g} s for TTFT and {1e3 * first['slo.tpot_s']:g} ms for TPOT. "
        f"{span(100 * rows.rejected / rows.requests, '.2g')}% of requests are rejected as too long. "
        f"{spread if seeds > 1 else 'One seed.'}"
    )
