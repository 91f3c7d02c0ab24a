"""What the study's figures share: their rows, their panels and their source line."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from analysis.pipeline.run_folder import RunFolder, relative_goodput, source_of
from analysis.report import style
from analysis.report.chart import PAGE_IN, Chart
from analysis.report.phrases import span
from analysis.report.seeds import mean_over_seeds

SETTING = ["point", "model"]
_IDLE_VIOLATION_RATE = 0.01


def main_means(run: RunFolder, **labels: object) -> pd.DataFrame:
    """Return the main runs with their goodput ratios, as means over seeds."""
    rows = relative_goodput(run.select("main", seed=run.seeds, **labels), [*SETTING, "trace", "seed"])
    return mean_over_seeds(rows, [*SETTING, "trace", "policy"])


def source_line(rows: pd.DataFrame) -> str:
    """Say what these runs rest on, and how many seeds each mark stands for."""
    counts = rows.assign(seeds=rows.get("seeds", 1)).groupby("point", sort=False).seeds
    by_point = {style.label(point): span(each, "d") for point, each in counts}
    if len(same := set(by_point.values())) == 1:
        seeds = "One seed" if same == {"1"} else f"Means over {same.pop()} seeds"
    else:
        seeds = "Seeds in a mean: " + ", ".join(
            f"{count} at the {point}" for point, count in by_point.items()
        )
    return f"{source_of(rows)} {seeds}."


def comparable(means: pd.DataFrame, panel: list[str]) -> pd.DataFrame:
    """Keep the means of a panel that are over all of its seeds, since one seed may lie far from the mean."""
    return means[means.seeds == means.groupby(panel).seeds.transform("max")]


class Settings:
    """The models and operating points that get a panel: those at which some run misses 1% of its SLOs."""

    def __init__(self, runs: pd.DataFrame) -> None:
        worst = runs.groupby(SETTING, sort=False).violation_rate.max()
        worst = worst.sort_index(key=lambda names: names != "paper", level="point", sort_remaining=False)
        idle = (worst < _IDLE_VIOLATION_RATE) & (worst.max() >= _IDLE_VIOLATION_RATE)
        self.drawn: list[tuple[str, str]] = list(worst.index[~idle])
        names = " and ".join(self._name(point, model, " at the ") for point, model in worst.index[idle])
        self.note = f" Not drawn, since no run misses {_IDLE_VIOLATION_RATE:.0%}: {names}." if names else ""

    def chart(self, title: str, rows: int, height_in: float, **sharing: Any) -> Chart:
        """Return a page-wide chart with a titled column for each setting."""
        chart = Chart(title, rows, len(self.drawn), (PAGE_IN / len(self.drawn), height_in), **sharing)
        for ax, setting in zip(chart.axes[0], self.drawn, strict=True):
            ax.set_title(self._name(*setting, ",\n"))
        return chart

    def panels(self, axes: list[Axes], rows: pd.DataFrame) -> Iterator[tuple[Axes, pd.DataFrame]]:
        """Yield each of a row's axes with its part of `rows`."""
        for ax, (point, model) in zip(axes, self.drawn, strict=True):
            yield ax, rows[(rows.point == point) & (rows.model == model)]

    @staticmethod
    def _name(point: str, model: str, joint: str) -> str:
        return f"{style.label(model)}{joint}{style.label(point)}"
