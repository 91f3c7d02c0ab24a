"""The LAAR paper's four figures, and ours that joins it with Cascade."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator

from analysis.pipeline.outputs import LAAR_FIGURES
from analysis.pipeline.run_folder import where
from analysis.report import style
from analysis.report.chart import Chart, log_axis, patches, reference_line, save_charts
from analysis.report.phrases import span
from analysis.studies.laar.results import Results, read_results
from cascade.files import write_json

_BLUE, _ORANGE, _GREEN, _RED, _SKY, _PINK, _GREY, _ = style.COLOURS
_ROUTERS = {
    "random": ("Random", "#BBBBBB", "<"),
    "load_aware": ("Load-aware", _GREY, "o"),
    "session_affinity": ("Session affinity", _ORANGE, "s"),
    "least_in_flight": ("Least in flight", _GREEN, "^"),
    "fastest_untried": ("Fastest untried", _SKY, "v"),
    "laar": ("LAAR", _BLUE, "D"),
    "joint_fresh_budget": ("Joint, fresh budget a retry", _PINK, "P"),
    "joint": ("Joint", _RED, "X"),
}
_LANGUAGES = {"en": "English", "ja": "Japanese", "zh": "Chinese"}
_LENGTH = "Context (tokens)"
_GROUP_WIDTH = 0.8


def write_laar_figures(folder: Path, out: Path) -> None:
    results = read_results(folder)
    charts = (draw(results) for draw in (accuracy, latency, retries, gains, under_load))
    save_charts(zip(LAAR_FIGURES, charts, strict=True), out, folder / "captions.json")
    write_json(
        out / "laar_summary.json", results.summary | {"tie_shares": results.tie_shares.to_dict("index")}
    )


def accuracy(results: Results) -> Chart:
    rows = results.single_shot.drop(columns=["timed_queries", "mean_latency_s"])
    chart = _by_model("Accuracy of one attempt", rows, "accuracy", 100, "Accuracy (%)")
    source = f"{results.measured} Queries a bar: {span(rows.queries, 'd')}."
    return chart.finish(rows, source, "Over both splits, with 95% Wilson intervals.")


def latency(results: Results) -> Chart:
    rows = results.single_shot[["model", "length_tokens", "language", "timed_queries", "mean_latency_s"]]
    chart = _by_model(
        "Latency of one attempt, alone and uncached", rows, "mean_latency_s", 1, "Mean latency (s)"
    )
    source = f"{results.measured} Queries a bar: {span(rows.timed_queries, 'd')}."
    return chart.finish(rows, source, "The paper shows only its longest context.")


def retries(results: Results) -> Chart:
    rows = results.by_attempt
    title = f"TTCA and success, attempt by attempt, with {results.summary['in_flight']} requests in flight"
    chart = Chart(
        title, rows.length_tokens.nunique(), rows.language.nunique(), (3.3, 2), sharex=True, sharey="row"
    )
    named = rows.assign(
        length=rows.length_tokens.map("{:,} tokens".format),
        language=rows.language.map(_LANGUAGES),
        success_pct=100 * rows.success_rate,
    )
    for ax, panel in chart.panels(named, "length", "language"):
        _lines(ax, panel, "success_pct", "mean_ttca_s")
    for axes in chart.axes:
        axes[0].set(xlim=(named.success_pct.min() - 5, 103), ylim=(0, None))
    chart.label_axes("Answered correctly (%)", "Mean TTCA (s)")
    chart.legend(_markers(rows.router.unique()))
    caption = (
        "A point is one more attempt allowed. A line rises straight up where retries only repeat failures."
    )
    return chart.finish(rows, results.replayed, caption)


def gains(results: Results) -> Chart:
    rows = results.closed_loop
    baselines = rows[rows.router != "laar"]
    languages = rows.language.unique()
    columns = {"gain": "TTCA saved (%)"}
    if _some_unsolvable(rows):
        columns["solvable_gain"] = "Saved on solvable queries (%)"
    title = "The share of each baseline's mean TTCA that LAAR saves"
    chart = Chart(title, len(columns), len(languages), (3.3, 2.6), sharey="row")
    colours = {router: look[1] for router, look in _ROUTERS.items() if router in set(baselines.router)}
    chart.label_axes(_LENGTH, "")
    for axes, (column, label) in zip(chart.axes, columns.items(), strict=True):
        for ax, language in zip(axes, languages, strict=True):
            _bars(ax, where(baselines, language=language), "router", colours, column, 100)
            reference_line(ax, 0)
        axes[0].set_ylabel(label)
    chart.legend(patches({_ROUTERS[router][0]: colour for router, colour in colours.items()}))
    caption = (
        f"With 95% intervals over a cell's {span(rows.queries, 'd')} held-out queries. Fastest untried is LAAR "
        "without its success probability, so the gain over it is what knowing accuracy adds. "
        + results.against_chance
    )
    return chart.finish(rows, results.replayed, caption)


def under_load(results: Results) -> Chart:
    rows = results.open_loop
    slo = f"{rows.slo_s.iloc[0]:.3g} s"
    columns = {
        "mean_ttca_s": "Mean TTCA (s)",
        "solvable_ttca_s": "Solvable queries' TTCA (s)",
        "success_pct": "Answered correctly (%)",
        "in_slo_pct": f"Correct within {slo} (%)",
    }
    if not _some_unsolvable(rows):
        del columns["solvable_ttca_s"]
    policies = rows.policy.unique()
    chart = Chart(
        "Routers under load, by scheduling policy", len(policies), len(columns), (2.9, 2.1), sharey="col"
    )
    shown = rows.assign(success_pct=100 * rows.success_rate, in_slo_pct=100 * rows.correct_in_slo)
    for axes, policy in zip(chart.axes, policies, strict=True):
        for ax, (column, label) in zip(axes, columns.items(), strict=True):
            _lines(ax, where(shown, policy=policy), "load", column)
            ax.set(title=style.label(policy), xlabel="Load (× LAAR's capacity)", ylabel=label)
    for ax, column in zip(chart.axes[0], columns, strict=True):
        if column.endswith("_s"):
            log_axis(ax, "y")
            ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        else:
            ax.set_ylim(0, 103)
    chart.legend(_markers(rows.router.unique()))
    caption = (
        "Poisson arrivals of all lengths and languages. Joint routes on success probability and on Cascade's "
        f"cache-aware estimate, and its retries inherit what is left of the {slo} SLO."
    )
    return chart.finish(rows, results.replayed, caption)


def _some_unsolvable(rows: pd.DataFrame) -> bool:
    """If not, a panel of the solvable queries would repeat that of all."""
    return bool((rows.solvable_share < 1).any())


def _by_model(title: str, rows: pd.DataFrame, column: str, scale: float, label: str) -> Chart:
    languages, colours = rows.language.unique(), style.model_palette(rows.model.unique())
    chart = Chart(title, 1, len(languages), (3.3, 2.6), sharey=True)
    for ax, language in zip(chart.axes[0], languages, strict=True):
        _bars(ax, where(rows, language=language), "model", colours, column, scale)
    chart.label_axes(_LENGTH, label)
    chart.legend(patches({Path(model).name: colour for model, colour in colours.items()}))
    return chart


def _bars(ax: Axes, rows: pd.DataFrame, hue: str, colours: dict[str, str], column: str, scale: float) -> None:
    """One language: a group of bars a length, with the column's interval if it has one."""
    lengths, width = rows.length_tokens.unique(), _GROUP_WIDTH / len(colours)
    for place, (key, colour) in enumerate(colours.items()):
        bars = rows[rows[hue] == key]
        x = np.arange(len(lengths)) + (place + 0.5) * width - _GROUP_WIDTH / 2
        ax.bar(x, scale * bars[column], width, color=colour)
        if f"{column}_low" in bars:
            ax.vlines(
                x, scale * bars[f"{column}_low"], scale * bars[f"{column}_high"], "black", linewidth=0.7
            )
    ax.set_xticks(range(len(lengths)), [f"{length:,}" for length in lengths])
    ax.set_title(_LANGUAGES[rows.language.iloc[0]])
    ax.grid(axis="x", visible=False)


def _lines(ax: Axes, rows: pd.DataFrame, x: str, y: str) -> None:
    for router, (_, colour, marker) in _ROUTERS.items():
        line = where(rows, router=router)
        ax.plot(line[x], line[y], color=colour, marker=marker, markersize=3)


def _markers(routers: Iterable[str]) -> dict[str, Artist]:
    shown = [look for router, look in _ROUTERS.items() if router in list(routers)]
    return {label: Line2D([], [], color=colour, marker=marker) for label, colour, marker in shown}
