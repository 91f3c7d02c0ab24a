"""The usual kinds of chart, drawn from an experiment's rows: lines, bars, points and heat maps."""

import difflib
from collections.abc import Iterator
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from analysis.pipeline.experiment import Figure
from analysis.pipeline.run_folder import label_columns, source_of, varying
from analysis.report import chart as plots
from analysis.report import style
from analysis.report.chart import Chart
from analysis.report.seeds import half_width
from cascade.errors import InputError

Looks = dict[Any, tuple[str, str]]  # each series' colour and marker

_AXES = {
    "violation_rate": "SLO violations",
    "goodput_tok_s": "Goodput (tokens/s)",
    "goodput_ratio": style.GOODPUT_RATIO,
    "throughput_tok_s": "Throughput (tokens/s)",
    "qps": "Requests/s",
}
_MARKERS = "<>pd8H*"


def draw(name: str, figure: Figure, rows: pd.DataFrame) -> Chart:
    """Draw the mean over seeds."""
    assert figure.x
    assert figure.y
    keys = varying(rows)
    hue = figure.hue or (
        "policy" if "policy" in keys and "policy" not in (figure.x, figure.row, figure.column) else None
    )
    measured = figure.hue if figure.kind == "heatmap" else figure.y
    assert measured
    means = _means(f"figures.{name}", figure, rows, keys, hue, measured)
    title = figure.title or f"{_axis(measured)} by {_axis(figure.x)}"
    down, across = (means[key].unique() if key else [None] for key in (figure.row, figure.column))
    chart = Chart(title, len(down), len(across), sharex=True, sharey=True)
    looks = {} if figure.kind == "heatmap" else _looks(means, hue)
    for ax, panel in _panels(chart, means, figure):
        if figure.kind == "heatmap":
            _heatmap(ax, panel, means, figure.x, figure.y, measured)
        else:
            _series(ax, panel, means, figure, hue, looks)
    chart.label_axes(_axis(figure.x), _axis(figure.y))
    if hue and looks:
        chart.legend({_named(hue, value): _handle(figure, *look) for value, look in looks.items()})
    seeds = int(means.seeds.max())
    spread = "" if figure.kind == "heatmap" else ", with Student's 95% intervals"
    note = f"Means of {seeds} seeds{spread}." if seeds > 1 else "One seed."
    return chart.finish(means, source_of(rows), f"{figure.caption} {note}".strip())


def _means(
    where: str, figure: Figure, rows: pd.DataFrame, keys: list[str], hue: str | None, measured: str
) -> pd.DataFrame:
    """Return a row for each point of the chart. Only seeds are averaged, and never another key of the grid."""
    used = list(dict.fromkeys(filter(None, (figure.x, figure.y, hue, figure.row, figure.column))))
    for column in used:
        if column not in rows:
            nearest = difflib.get_close_matches(column, list(rows.columns), n=3, cutoff=0)
            raise InputError(f"{where}: there is no column {column!r}; the nearest are {', '.join(nearest)}")
    if not rows[measured].notna().any():
        hint = "; add fcfs to the grid's policies" if measured.endswith("_ratio") else ""
        raise InputError(f"{where}: {measured} is undefined in every row{hint}")
    # A line through a result, such as qps, runs along the key that has no place of its own.
    is_free = figure.kind in ("line", "scatter") and figure.x not in (*label_columns(rows), "value", "seed")
    results = list(dict.fromkeys([measured, *([str(figure.x)] if is_free else [])]))
    for column in results:
        if not pd.api.types.is_numeric_dtype(rows[column]):
            raise InputError(f"{where}: {column} is no number")
    placed = [column for column in used if column not in results]
    rest = [key for key in keys if key not in placed]
    while rest and rows.duplicated(list({*placed, "seed"})).any():
        if figure.kind != "scatter" and not is_free:
            most = rows.groupby(list({*placed, "seed"}), dropna=False)[rest].nunique(dropna=False).max()
            raise InputError(
                f"{where} would mix rows that differ in {' and '.join(most.index[most > 1])}; "
                "give that as hue, row or column, or choose a value with where"
            )
        if (
            rows.duplicated(list({*placed, "seed"})).sum()
            > rows.duplicated(list({*placed, rest[0], "seed"})).sum()
        ):
            placed.append(rest[0])
            is_free = False
        rest.pop(0)
    groups = rows.groupby(placed or ["experiment"], sort=False, dropna=False)
    spread: dict[str, Any] = {
        f"{measured}_ci95": groups[measured].agg(half_width),
        "seeds": groups.seed.nunique(),
    }
    return groups[results].mean().assign(**spread).reset_index()


def _panels(chart: Chart, means: pd.DataFrame, figure: Figure) -> Iterator[tuple[Axes, pd.DataFrame]]:
    def parts(key: str | None) -> list[tuple[str, "pd.Series[bool]"]]:
        if not key:
            return [("", means.seeds > 0)]
        return [(_named(key, value), means[key].isin([value])) for value in means[key].unique()]

    for axes, (down, in_row) in zip(chart.axes, parts(figure.row), strict=True):
        for ax, (across, in_column) in zip(axes, parts(figure.column), strict=True):
            ax.set_title(", ".join(filter(None, (across, down))))
            yield ax, means[in_row & in_column]


def _series(
    ax: Axes, panel: pd.DataFrame, means: pd.DataFrame, figure: Figure, hue: str | None, looks: Looks
) -> None:
    x, y = str(figure.x), str(figure.y)
    is_named = figure.kind == "bar" or means[x].dtype.kind not in "if"
    names = pd.Index(means[x].unique())
    for i, (value, (colour, marker)) in enumerate(looks.items()):
        rows = panel[panel[hue].isin([value])] if hue else panel
        rows = rows if is_named else rows.sort_values(x)
        places = names.get_indexer(pd.Index(rows[x])) if is_named else rows[x].to_numpy()
        look: dict[str, Any] = {"yerr": rows[f"{y}_ci95"].fillna(0), "color": colour}
        if figure.kind == "bar":
            width = 0.8 / len(looks)
            ax.bar(places - 0.4 + width * (i + 0.5), rows[y], width, error_kw={"linewidth": 0.6}, **look)
        else:
            line = "-" if figure.kind == "line" else ""
            ax.errorbar(places, rows[y], marker=marker, linestyle=line, elinewidth=0.6, **look)
    if is_named:
        ax.set_xticks(range(len(names)), [_text(name) for name in names])
        if sum(len(_text(name)) for name in names) > 24:
            plots.tilt(ax)
    for which, column, is_log in (("x", x, figure.log_x and not is_named), ("y", y, figure.log_y)):
        if is_log:
            plots.log_axis(ax, which)
        if column == "violation_rate":
            getattr(ax, f"{which}axis").set_major_formatter(PercentFormatter(1, decimals=None))
    if not figure.log_y and means[y].min() >= 0:  # an interval may reach under what is possible
        top = (means[y] + means[f"{y}_ci95"].fillna(0)).max() or 1
        ax.set_ylim(0, 1.05 * (min(top, 1) if y == "violation_rate" else top))


def _heatmap(ax: Axes, panel: pd.DataFrame, means: pd.DataFrame, x: str, y: str, value: str) -> None:
    table = (
        panel.set_index([y, x])[value].unstack().reindex(index=means[y].unique(), columns=means[x].unique())
    )
    ticks = {"xticklabels": list(map(_text, table.columns)), "yticklabels": list(map(_text, table.index))}
    numbers = ".1%" if value == "violation_rate" else ",.0f" if means[value].max() >= 100 else ".3g"
    scale = {"vmin": means[value].min(), "vmax": means[value].max(), "cmap": "viridis", "cbar": False}
    sns.heatmap(table, annot=True, fmt=numbers, ax=ax, **scale, **ticks)
    ax.tick_params(axis="y", rotation=0)
    ax.grid(False)
    ax.set_title(", ".join(filter(None, (_axis(value), ax.get_title()))))


def _looks(means: pd.DataFrame, hue: str | None) -> Looks:
    """A built-in policy looks as it does in every figure, and any other series takes a colour that none has."""
    values: list[Any] = list(means[hue].unique()) if hue else [None]
    known = {v: (style.colour(v), style.marker(v)) for v in values if hue == "policy" and style.label(v) != v}
    taken = {colour for colour, _ in known.values()}
    colours = [colour for colour in (*style.OTHER_COLOURS, *style.COLOURS) if colour not in taken]
    others = zip(cycle(colours), cycle(_MARKERS))
    return {value: known.get(value) or next(others) for value in values}


def _handle(figure: Figure, colour: str, marker: str) -> Artist:
    if figure.kind == "bar":
        return Patch(color=colour)
    return Line2D([], [], color=colour, marker=marker, linestyle="-" if figure.kind == "line" else "")


def _axis(column: str) -> str:
    return _AXES.get(column, column)


def _text(value: object) -> str:
    if isinstance(value, float | np.floating):
        return "not set" if np.isnan(value) else f"{value:g}"
    return style.label(value)


def _named(key: str, value: object) -> str:
    is_name = key in ("model", "trace", "policy", "point", "variant")
    return _text(value) if is_name else f"{key} = {_text(value)}"
