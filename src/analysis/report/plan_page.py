"""The page of `cascade plan search=...`, and its figure. Both show only what plan.json holds."""

import shlex
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.artist import Artist
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator

from analysis.report import style
from analysis.report.captions import Caption
from analysis.report.chart import Chart, log_axis, reference_line
from analysis.report.html import inline_figure, templates
from cascade.files import write_text
from cascade.planning.plan import PAGE
from cascade.planning.search import base_rate

_LATENCIES = {"ttft_p90_s": "p90 TTFT (s)", "tpot_p99_s": "p99 TPOT (s)"}
_MOST_COST = 4  # times the best fleet's; dearer ones would squeeze the rest into a corner
_FRONT: dict[str, Any] = {"color": "0.55", "linewidth": 0.8, "zorder": 1}
_STAR: dict[str, Any] = {"marker": "*", "markersize": 11, "color": "black", "linestyle": "", "zorder": 4}


def write_plan_page(plan: dict[str, Any], folder: Path) -> None:
    chart = _draw_front(plan)
    chart.save(folder / "plan")
    page = templates().get_template("plan.html.jinja")
    content = page.render(
        plan,
        figure=inline_figure(folder / "plan.png", Caption(chart.title, chart.caption)),
        simulate_command=shlex.join(["cascade", "simulate", *plan["own_keys"], *plan["best"]["overrides"]]),
        rate=base_rate(plan["config"].load),
    )
    write_text(folder / PAGE, content)


def pareto_front(runs: pd.DataFrame, latency: str) -> pd.DataFrame:
    """Return the fleets that meet the rule, and than which no other is both as cheap and faster."""
    ordered = runs[runs.passes].dropna(subset=latency).sort_values(["cost_per_hour", latency])
    return ordered[~ordered[latency].cummin().duplicated()]


def _draw_front(plan: dict[str, Any]) -> Chart:
    best, runs = plan["best"], pd.DataFrame(plan["front"]).drop_duplicates()
    shown = runs[runs.cost_per_hour <= _MOST_COST * best["cost_per_hour"]]
    kinds = shown.tensor_parallel.astype(str) + " × " + shown.hardware.str.upper()
    colours = dict(zip(kinds.unique(), style.COLOURS, strict=False))
    latencies = {key: label for key, label in _LATENCIES.items() if best[key] is not None}
    chart = Chart("Cost against latency", 1, len(latencies), (3.5, 2.4))
    for ax, (latency, label) in zip(chart.axes[0], latencies.items(), strict=True):
        front = pareto_front(shown, latency)
        ax.step(front.cost_per_hour, front[latency], where="post", **_FRONT)
        faces = kinds.map(colours).where(shown.passes, "white")
        ax.scatter(
            shown.cost_per_hour, shown[latency], 18, faces, edgecolors=kinds.map(colours), linewidths=0.9
        )
        ax.plot(best["cost_per_hour"], best[latency], **_STAR)
        reference_line(ax, min(slo[f"{latency[:4]}_s"] for slo in plan["slo"].values()))
        ax.set(xlabel="Cost an hour", ylabel=label, xlim=(0, None))
        log_axis(ax, "y")
        ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    dot: dict[str, Any] = {"marker": "o", "linestyle": ""}
    legend: dict[str, Artist] = {kind: Line2D([], [], color=each, **dot) for kind, each in colours.items()}
    legend["Recommended"] = Line2D([], [], **_STAR)
    legend["Fails the rule"] = Line2D(
        [], [], color="black", markerfacecolor="white", markeredgewidth=0.9, **dot
    )
    legend["Front"] = Line2D([], [], color=_FRONT["color"])
    legend["Tightest SLO"] = Line2D([], [], color="black", linestyle="--", linewidth=0.8)
    chart.legend(legend)
    caption = (
        "The recommendation and its runners-up, and the leading designs at other sizes, by kind of instance. "
        "The front joins those that meet the rule and that no other beats on both cost and latency."
    )
    return chart.finish(runs, f"{best['source']}.", caption)
