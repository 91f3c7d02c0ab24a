"""Draws the league table."""

from pathlib import Path

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes

from analysis.pipeline.jobs.sweeps import Capacities
from analysis.report import chart as plots
from analysis.report import style
from analysis.report.chart import Chart, save_charts
from analysis.studies.league.design import OURS, REFERENCE
from cascade.files import read_json

_HALVES = {"held_out": "Held out", "tuning": "Settings that Cascade+ was designed on"}
_MEAN = "Geometric mean"
_SOURCE = (
    "Simulated, on step times modelled from kernel measurements, with assumed SLOs. Azure, Mooncake and Weka are "
    "public traces; the CSV says which others are synthetic stand-ins."
)


def write_league(out: Path, captions_file: Path, *row_files: Path) -> None:
    rows = pd.DataFrame([row for file in row_files for row in read_json(file, Capacities).rows])
    rows = pd.concat([each for _, each in rows.groupby("setting", sort=False)], ignore_index=True)
    save_charts([("league", league_chart(rows))], out, captions_file)


def league_chart(rows: pd.DataFrame) -> Chart:
    reference = rows[rows.policy == REFERENCE].set_index("setting").capacity
    rows = rows.assign(ratio=rows.capacity / rows.setting.map(reference.where(reference > 0)))
    tables = {half: _ratios(rows[rows.half == half]) for half in _HALVES if (rows.half == half).any()}
    first = next(iter(tables.values()))
    policies = first.T[_MEAN].sort_values(ascending=False, kind="stable").index
    policies = policies[np.argsort(policies.map(_is_ablation), kind="stable")]
    heights = [len(table) for table in tables.values()]
    panel_in = (plots.PAGE_IN, (0.2 * sum(heights) + 0.5) / len(tables) + 0.25)
    title = f"Capacity over that of tuned {style.label(REFERENCE)}"
    chart = Chart(title, len(tables), 1, panel_in, sharex=True, height_ratios=heights)
    for (ax,), (half, table) in zip(chart.axes, tables.items(), strict=True):
        _draw(ax, table[policies])
        ax.set_title(_HALVES[half])
    caption = " ".join(_caption(_HALVES[half], table) for half, table in tables.items())
    tuning = " Every policy but Cascade+ has its best token budget and router for each setting."
    return chart.finish(rows.rename(columns={"source": "simulated_on"}), _SOURCE, caption + tuning)


def _ratios(rows: pd.DataFrame) -> pd.DataFrame:
    """A row a setting, and a column a policy. A setting on which the reference has no capacity is not in the mean."""
    table = rows.pivot_table(index="setting", columns="policy", values="ratio", sort=False, dropna=False)
    with np.errstate(divide="ignore"):
        table.loc[_MEAN] = np.exp(np.log(table).mean())
    return table


def _draw(ax: Axes, table: pd.DataFrame) -> None:
    shown = table.rename(columns=style.variant_label)
    shades = np.log2(shown.clip(lower=0.5))  # half and double are equally far from white
    look = {"cmap": "RdBu", "vmin": -1, "vmax": 1, "cbar": False, "linewidths": 0.5}
    sns.heatmap(shades, annot=shown, fmt=".2f", xticklabels=True, yticklabels=True, ax=ax, **look)
    ax.axhline(len(table) - 1, color="black", linewidth=0.8)
    ax.axvline(sum(not _is_ablation(name) for name in table), color="black", linewidth=0.8)
    ax.set(xlabel="", ylabel="")
    ax.tick_params(axis="y", labelrotation=0)
    plots.tilt(ax)


def _is_ablation(policy: object) -> bool:
    return str(policy).startswith(f"{OURS}: ")


def _caption(half: str, table: pd.DataFrame) -> str:
    ours, others = table[OURS].drop(_MEAN).dropna(), table.T[_MEAN].drop(OURS)
    others = others.drop(list(filter(_is_ablation, others.index)))
    if ours.empty:
        return f"{half}: {style.label(REFERENCE)} has no capacity on any, so there is no ratio."
    return (
        f"{half}: Cascade+ carries {table[OURS][_MEAN]:.2f}× as a geometric mean of {len(ours)}, and "
        f"{ours.min():.2f}× at worst ({ours.idxmin()}). The best of the others is {style.label(str(others.idxmax()))}, "
        f"at {others.max():.2f}×."
    )
