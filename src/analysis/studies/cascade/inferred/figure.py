"""What moves FCFS, which values fit the paper's FCFS, and what the other policies do there."""

from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from analysis.pipeline.run_folder import where
from analysis.report import style
from analysis.report.chart import Chart, policy_markers, save_charts
from analysis.report.phrases import listing, span
from analysis.studies.cascade.inferred import paper
from analysis.studies.cascade.inferred.scores import measure_rows, score
from analysis.studies.cascade.inferred.search import Fit, is_good
from analysis.studies.cascade.inferred.study import Inference
from cascade.files import read_json, write_json
from cascade.results.metrics import LENGTH_BINS

_TITLE = "The inferred point: unknowns fitted to the paper's FCFS, and the other policies predicted"
_BAND_ALPHA = 0.18
_PAPER_RANGE = paper.expected("llama3_70b", "fcfs")["worst_bin"]


def write_inferred(found: Path, out: Path, captions: Path) -> None:
    inference = read_json(found, Inference)
    rows = measure_rows([*inference.fits, *filter(None, [inference.cross_check])])
    save_charts([("inferred", draw_inferred(inference, rows))], out, captions)
    write_json(out / "inferred.json", msgspec.to_builtins(inference) | {"scores": score(rows)})


def draw_inferred(inference: Inference, rows: pd.DataFrame) -> Chart:
    models, fitted = inference.design.models, inference.design.fitted
    probes = pd.DataFrame(msgspec.to_builtins(inference.probes))
    # The rows of the top panels are named, and the names must not narrow the panels below.
    top_in = 0.4 + max(0.13 * probes.label.nunique(), 0.36 * len(fitted))
    heights_in = [top_in, 1.9] if inference.chosen else [top_in]
    chart = Chart(_TITLE, 1, 1, (7, sum(heights_in)))
    chart.figure.set_dpi(200)  # long names are measured too short at the default
    chart.axes[0][0].remove()
    grid = chart.figure.add_gridspec(len(heights_in), 1, height_ratios=heights_in)
    left, right = (chart.figure.add_subplot(cell) for cell in grid[0].subgridspec(1, 2))  # type: ignore[attr-defined]
    _draw_probes(left, probes, models)
    _draw_fits(right, inference)
    if inference.chosen:
        for model, cell in zip(models, grid[1].subgridspec(1, len(models)), strict=True):  # type: ignore[call-overload]
            _draw_bins(
                chart.figure.add_subplot(cell), where(rows, unknown=inference.chosen, model=model), model
            )
    chart.legend(
        {
            **policy_markers(list(rows.policy.unique())),
            **{style.label(m): Line2D([], [], **_look("fcfs", i)) for i, m in enumerate(models)},
            "The paper's range": Patch(color=style.colour("fcfs"), alpha=_BAND_ALPHA),
        }
    )
    probed = probes.rename(columns={"label": "probe", "violation_rate": "ours"})
    data = pd.concat([rows, probed.assign(policy="fcfs", measure="violation_rate", seed=0)])
    source = f"{inference.source}, and then changed to fit the paper's FCFS figures"
    return chart.finish(data, source, _caption(inference, rows))


def _look(policy: str, model_index: int) -> dict[str, Any]:
    """The first model's markers are filled, and the others' hollow."""
    colour = style.colour(policy)
    face = "none" if model_index else colour
    return {"marker": style.marker(policy), "color": colour, "markerfacecolor": face, "linestyle": ""}


def _named_rows(ax: Axes, names: list[str], title: str) -> None:
    ax.axvspan(100 * _PAPER_RANGE.low, 100 * _PAPER_RANGE.high, color=style.colour("fcfs"), alpha=_BAND_ALPHA)
    ax.set_yticks(range(len(names)), names, size=style.SMALL_PT)
    ax.set(xlim=(-4, 104), ylim=(max(len(names), 1) - 0.5, -0.5), xlabel=style.VIOLATIONS, title=title)


def _offset(model_index: int, models: list[str]) -> float:
    return 0.3 * (model_index - (len(models) - 1) / 2)


def _draw_probes(ax: Axes, probes: pd.DataFrame, models: list[str]) -> None:
    for index, model in enumerate(models):
        rates = where(probes, model=model).violation_rate
        ax.plot(100 * rates, np.arange(len(rates)) + _offset(index, models), **_look("fcfs", index))
    _named_rows(ax, list(probes.label.unique()), "FCFS at each plausible limit")


def _draw_fits(ax: Axes, inference: Inference) -> None:
    names = []
    for row, name in enumerate(inference.design.fitted):
        fits = _first_seed(inference, name)
        for index, fit in enumerate(fits):
            for policy, measures in fit.measures.items():
                y = row + _offset(index, inference.design.models)
                ax.plot(100 * measures["violation_rate"], y, **_look(policy, index))
        values = " and ".join(f"{fit.value:.3g}" for fit in fits)
        unknown, chosen = inference.design.unknowns[name], ": chosen" if name == inference.chosen else ""
        key = unknown.key.rpartition(".")[2]
        names.append(f"{unknown.label}\n{key} {values}\n{_standing(fits)}{chosen}")
    _named_rows(ax, names, "Fitted, on the first seed")


def _draw_bins(ax: Axes, rows: pd.DataFrame, model: str) -> None:
    last = len(LENGTH_BINS) - 1
    for policy, own in rows.groupby("policy", sort=False):
        colour, expected = style.colour(str(policy)), paper.expected(model, str(policy))
        by_bin = 100 * own.groupby("measure").ours.agg(["mean", "min", "max"]).reindex(LENGTH_BINS)
        spread = np.abs([by_bin["mean"] - by_bin["min"], by_bin["max"] - by_bin["mean"]])
        marker = style.marker(str(policy))
        ax.errorbar(range(last + 1), by_bin["mean"], spread, color=colour, marker=marker, elinewidth=0.6)
        bands = {LENGTH_BINS[0]: (-0.3, 0.3), LENGTH_BINS[-1]: (last - 0.3, last + 0.3)}
        if policy in ("fcfs", "cascade"):  # EDF and the literal Cascade share their ranges
            bands = {"worst_bin": (-0.3, last + 0.3)}
        for name in filter(expected.__contains__, bands):
            low, high, _ = expected[name]
            alpha = _BAND_ALPHA if name == "worst_bin" else 2.5 * _BAND_ALPHA
            ax.fill_between(bands[name], 100 * low, 100 * high, color=colour, alpha=alpha, linewidth=0)
    ax.set_xticks(range(last + 1), LENGTH_BINS)
    seeds = rows.seed.nunique()
    title = f"{style.label(model)}, inferred" + (f": mean and range of {seeds} seeds" if seeds > 1 else "")
    ax.set(title=title, xlabel="Input length", ylabel=style.VIOLATIONS, ylim=(0, 100))


def _first_seed(inference: Inference, name: str) -> list[Fit]:
    return [fit for fit in inference.fits if fit.unknown == name][: len(inference.design.models)]


def _standing(fits: list[Fit]) -> str:
    if not is_good(fits):
        return "no fit"
    past = max(fit.past_limit for fit in fits)
    return "within its limit" if past == 1 else f"{round(past, 1 if past < 10 else None)}× past its limit"


def _caption(inference: Inference, rows: pd.DataFrame) -> str:
    if not inference.chosen:
        return (
            "No fitted unknown gives the paper's FCFS figures on every model, so there is no inferred point."
        )
    fits = [fit for fit in inference.fits if fit.unknown == inference.chosen]
    unknown = inference.design.unknowns[inference.chosen]
    values = span(pd.Series([fit.value for fit in fits]), ".2g")
    slower = span(pd.Series([fit.busy_step_ms / fit.modelled_busy_step_ms for fit in fits]), ".1f")
    missed = where(rows, unknown=inference.chosen, model=inference.design.models, measure="violation_rate")
    means = listing(missed.groupby("policy", sort=False).ours.mean().reset_index(), "policy", "ours", ".0%")
    return (
        f"The chosen fit is “{unknown.label}”, with {unknown.key} at {values} over models and seeds, which is "
        f"{_standing(fits)} ({unknown.yardstick}). A full step then takes {slower}× what the GPU's kernels do. "
        f"The shares missed there are {means}. FCFS's is fitted, which also nearly fixes every goodput ratio to "
        "it; the others are predictions."
    )
