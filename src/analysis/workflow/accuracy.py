"""The stage that scores the simulator on published GPU measurements."""

from collections import Counter
from pathlib import Path

from analysis.report.chart import save_charts
from analysis.studies.accuracy.figure import draw_accuracy
from analysis.studies.accuracy.others import other_points, router_points
from analysis.studies.accuracy.published import Keys
from analysis.studies.accuracy.routers import rank_routers
from analysis.studies.accuracy.score import score
from analysis.studies.accuracy.shipped import shipped_points
from analysis.studies.accuracy.summary import error_table, summary
from cascade.config.compose import to_override
from cascade.config.schema import Config
from cascade.files import write_json
from cascade.resolve import resolve, to_config
from cascade.results.csvs import write_csv

NAME = "gpu_accuracy"


def write_accuracy(run: Path, out: Path, others: Path | None = None) -> None:
    """Score the points that the dependency ships, and those of the points.csv `others`."""
    left_out: Counter[str] = Counter()
    published = [*shipped_points(left_out), *(other_points(others, left_out) if others else ())]
    scores = score(published, configure)
    write_csv(run / f"{NAME}_points.csv", scores.points)
    routers = rank_routers(router_points(others), configure, scores.corrections) if others else []
    write_json(out / f"{NAME}.json", summary(scores, left_out, routers))
    chart = draw_accuracy(error_table(scores.points), list(scores.points["publisher"].unique()))
    save_charts([(NAME, chart)], out, run / f"{NAME}_captions.json")


def configure(keys: Keys) -> Config:
    overrides = [to_override(key, value) for key, value in keys.items()]
    return to_config(resolve("config", ["preset=vllm", "hardware.calibration=none", *overrides]))
