"""A figure that the user's own Python file draws."""

import runpy
import textwrap
import traceback
from pathlib import Path

import matplotlib
import pandas as pd
from matplotlib.figure import Figure as Canvas

from analysis.pipeline.experiment import Figure
from analysis.pipeline.run_folder import source_of
from analysis.report import style
from analysis.report.chart import Chart
from cascade.errors import InputError
from cascade.files import atomic
from cascade.results.csvs import write_csv


class _OwnChart(Chart):
    """It keeps the size and the layout that the user gave it, and gains the line that says what it rests on."""

    def __init__(self, canvas: Canvas, title: str, caption: str, rows: pd.DataFrame) -> None:
        self.figure, self.title, self.caption = canvas, title, caption
        self.data, self.source = rows, source_of(rows)

    def save(self, stem: Path) -> None:
        below = min(self.figure.get_tightbbox().y0 / self.figure.get_figheight(), 0) - 0.01
        lines = textwrap.fill(self.source, int(20 * self.figure.get_figwidth()))
        self.figure.text(
            0.5, below, lines, ha="center", va="top", size=style.SMALL_PT, color="0.3", parse_math=False
        )
        for suffix, metadata in ((".pdf", {"CreationDate": None}), (".png", {})):
            with atomic(stem.with_name(stem.name + suffix)) as scratch:
                self.figure.savefig(scratch, dpi=200, bbox_inches="tight", metadata=metadata)
        write_csv(stem.with_name(f"{stem.name}.csv"), self.data)


def draw(name: str, figure: Figure, rows: pd.DataFrame) -> Chart:
    """Call the file's `draw(rows)`, in the style of the other figures."""
    file = str(Path(figure.file or "").expanduser())
    matplotlib.use("agg")
    style.apply()
    try:
        function = runpy.run_path(file).get("draw")
        drawn = function(rows.copy()) if function else None
    except Exception as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file
        ]
        where = f"{file}, line {lines[-1]}" if lines else file
        raise InputError(f"{where}: {type(error).__name__}: {error}") from error
    if not isinstance(canvas := getattr(drawn, "figure", None), Canvas):
        raise InputError(f"{file} must define draw(rows), which returns a Matplotlib figure, or axes of one")
    return _OwnChart(canvas, figure.title or name, figure.caption, rows)
