"""A grid of panels with its data, source and caption, and the plots that most figures are made of."""

import itertools
import math
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import pandas as pd
import seaborn as sns
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter, NullFormatter
from matplotlib.transforms import Bbox

from analysis.report import style
from analysis.report.captions import Caption
from cascade.files import atomic, write_json
from cascade.results.csvs import write_csv

COLUMN_IN, PAGE_IN = 3.4, 7.0  # of a two-column paper
_MARGIN_IN = 0.2  # beside the panels; the legend and the source line add their own height
_PNG_DPI = 200


class Chart:
    """A figure as wide as a paper's column if its panels fit one, and otherwise as wide as its page.

    `panel_in` is a panel's width and height. Panels too wide for the page shrink, and keep their shape.
    """

    def __init__(
        self, title: str, rows: int, columns: int, panel_in: tuple[float, float] = (3.3, 2.3), **sharing: Any
    ) -> None:
        style.apply()
        asked_in = columns * panel_in[0]
        width_in = COLUMN_IN if asked_in <= COLUMN_IN else PAGE_IN
        self.figure = Figure(
            figsize=(width_in, rows * panel_in[1] * min(width_in / asked_in, 1) + _MARGIN_IN)
        )
        self.figure.set_dpi(_PNG_DPI)  # text is measured at the resolution that it is drawn in
        FigureCanvasAgg(self.figure)
        self.axes: list[list[Axes]] = self.figure.subplots(rows, columns, squeeze=False, **sharing).tolist()
        self.title, self.caption, self.source, self.data = title, "", "", pd.DataFrame()

    def panels(self, frame: pd.DataFrame, row: str, column: str) -> Iterator[tuple[Axes, pd.DataFrame]]:
        """Title each panel, and yield it with its part of `frame`.

        The values of the columns `row` and `column` lay the panels out, in the order in which they first occur.
        """
        for axes, down in zip(self.axes, frame[row].unique(), strict=True):
            for ax, across in zip(axes, frame[column].unique(), strict=True):
                ax.set_title(f"{style.label(across)}, {style.label(down)}")
                yield ax, frame[(frame[row] == down) & (frame[column] == across)]

    def label_axes(self, x: str, y: str) -> None:
        for r, axes in enumerate(self.axes):
            for c, ax in enumerate(axes):
                ax.set(xlabel=x if r == len(self.axes) - 1 else "", ylabel="" if c else y)

    def legend(self, handles: Mapping[str, Artist]) -> None:
        """Put a legend below the panels, in as few rows as fit."""
        for rows in itertools.count(1):
            columns = math.ceil(len(handles) / rows)
            look = {"ncols": columns, "frameon": False, "columnspacing": 1.2, "handlelength": 1.6}
            legend = self.figure.legend(handles.values(), handles, loc="lower center", **look)
            if columns == 1 or legend.get_window_extent().width < 0.97 * self.figure.bbox.width:
                return
            legend.remove()

    def finish(self, data: pd.DataFrame, source: str, caption: str) -> Self:
        """Add the source line, and lay the figure out, once for all formats."""
        self.data, self.source, self.caption = data, source, caption
        footer = self._centred(source, 0.005, size=style.SMALL_PT, color="0.3")
        for text in self.figure.findobj(Text):
            text.set_parse_math(False)  # users' names may hold a $
        below_px = sum(each.get_window_extent().height for each in (footer, *self.figure.legends))
        self.figure.set_figheight(round(self.figure.get_figheight() + below_px / self.figure.dpi, 2))
        bottom = footer.get_window_extent().y1 / self.figure.bbox.height
        for legend in self.figure.legends:
            legend.set_bbox_to_anchor((0.5, bottom))
            bottom = legend.get_window_extent().y1 / self.figure.bbox.height
        ConstrainedLayoutEngine(rect=(0.006, bottom + 0.006, 0.988, 0.994 - bottom)).execute(self.figure)
        for ax in self.figure.axes:  # the solver's last bits differ from run to run, and would reach the PDF
            left, low, width, height = (round(each, 6) for each in ax.get_position().bounds)
            ax.set_position((left, low, width, height))
        return self

    def save(self, stem: Path) -> None:
        """Write `stem`.pdf, .png and .csv. Only the PNG shows the title, since a paper gives a caption instead."""
        # The numbers go first, since a rerun knows the pictures as its own by them.
        write_csv(stem.with_name(f"{stem.name}.csv"), self.data.assign(source=self.source))
        with atomic(stem.with_name(f"{stem.name}.pdf")) as scratch:
            # Without a date, equal data give equal files.
            self.figure.savefig(scratch, metadata={"Title": self.title, "CreationDate": None})
        title = self._centred(self.title, 1, size=style.TITLE_PT, weight="bold")
        top_in = title.get_window_extent().y1 / self.figure.dpi + 0.05
        with atomic(stem.with_name(f"{stem.name}.png")) as scratch:
            box = Bbox.from_extents(0, 0, self.figure.get_figwidth(), top_in)
            self.figure.savefig(scratch, dpi=_PNG_DPI, bbox_inches=box)
        title.remove()

    def _centred(self, words: str, y: float, **look: Any) -> Text:
        """Add text above the height `y`, in as few lines as fit."""
        text = self.figure.text(0.5, y, words, ha="center", va="bottom", parse_math=False, **look)
        characters = len(words)
        while (excess := text.get_window_extent().width / self.figure.bbox.width) > 0.96:
            characters = int(characters * min(0.95, 0.95 / excess))
            text.set_text(textwrap.fill(words, characters))
        return text


def save_charts(charts: Iterable[tuple[str, Chart]], out: Path, captions_file: Path) -> None:
    """Save each chart under its name in `out`, and all of their captions in `captions_file`.

    Pass an iterator, so that only one chart is in memory at a time.
    """
    captions = {}
    for name, chart in charts:
        chart.save(out / name)
        captions[name] = Caption(chart.title, chart.caption)
    write_json(captions_file, captions)


def patches(colours: Mapping[str, str]) -> dict[str, Artist]:
    return {style.label(key): Patch(color=colour) for key, colour in colours.items()}


def policy_patches(policies: Sequence[str]) -> dict[str, Artist]:
    return patches(style.palette(policies))


def policy_look(policy: str) -> dict[str, Any]:
    """Return a policy's colour and marker, as keywords. FCFS's is larger, as EDF's often hides it."""
    size_pt = 5.5 if policy == "fcfs" else 3.8
    return {"color": style.colour(policy), "marker": style.marker(policy), "markersize": size_pt}


def policy_markers(policies: Sequence[str]) -> dict[str, Artist]:
    return {style.label(p): Line2D([], [], **policy_look(p)) for p in policies}


def dashed() -> Line2D:
    return Line2D([], [], color="black", linestyle="--", linewidth=0.8)


def reference_line(ax: Axes, value: float, *, vertical: bool = False) -> None:
    (ax.axvline if vertical else ax.axhline)(value, color="black", linestyle="--", linewidth=0.8)


def policy_bars(ax: Axes, rows: pd.DataFrame, x: str, y: str) -> None:
    """Draw a group of bars for each value of `x`, with a bar for each policy."""
    rows = rows.assign(**{x: rows[x].map(style.label)})
    colours = style.palette(rows.policy.unique())
    sns.barplot(
        rows, x=x, y=y, hue="policy", palette=colours, saturation=1, errorbar=None, legend=False, ax=ax
    )


def policy_lines(ax: Axes, rows: pd.DataFrame, x: str, y: str) -> None:
    for policy, line in rows.groupby("policy", sort=False):
        sns.lineplot(line, x=x, y=y, errorbar=None, markeredgewidth=0, ax=ax, **policy_look(str(policy)))


def log_axis(ax: Axes, which: str) -> None:
    """Give the "x" or the "y" axis a log scale with plain numbers."""
    ax.set(**{f"{which}scale": "log"})
    axis = ax.xaxis if which == "x" else ax.yaxis
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    axis.set_minor_formatter(NullFormatter())


def tilt(ax: Axes, degrees: int = 30) -> None:
    for text in ax.get_xticklabels():
        text.set(rotation=degrees, ha="right", rotation_mode="anchor")
