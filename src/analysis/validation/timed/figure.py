"""The simulator beside timed servers."""

from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from analysis.pipeline.run_folder import where
from analysis.report import style
from analysis.report.chart import Chart, save_charts
from analysis.validation.compare import LATENCIES, tabulate
from analysis.validation.figure import draw_ttfts, draw_two_loads
from analysis.validation.timed.compare import LABEL, read_runs, score
from cascade.files import write_json


def write_timed_validation(measurements: Path, out: Path, captions: Path) -> None:
    requests, about = read_runs(measurements)
    scores = score(requests, about)
    save_charts([("validation_timed", draw_timed_validation(requests, scores))], out, captions)
    write_json(out / "validation_timed.json", scores)


def draw_timed_validation(requests: pd.DataFrame, scores: dict[str, Any]) -> Chart:
    chart = draw_two_loads(f"The simulator against {LABEL}", requests, scores)
    ax, fleet = chart.axes[1][2], scores["fleet"]
    routers = {"fleet": fleet["router"], "control": fleet["control_router"]}
    runs = product(filter(routers.get, routers), ("low", "high"))
    for (name, load), colour in zip(runs, style.OTHER_COLOURS, strict=False):
        draw_ttfts(ax, where(requests, experiment=f"{name}_{load}"), colour)
        ax.lines[-2].set_label(f"{routers[name]}, {scores[f'{load}_load']:g}×")
    ax.set_ylim(top=1.45)  # room for the legend
    ax.set_yticks([0, 0.5, 1])
    ax.legend(loc="upper center", frameon=False, ncols=2, fontsize="x-small")
    ax.set(title=f"{style.label(fleet['policy'])} on {fleet['instances']} servers behind Envoy")
    return chart.finish(tabulate(requests).reset_index(), scores["source"], _caption(scores))


def _caption(scores: dict[str, Any]) -> str:
    def errors(each: dict[str, float]) -> str:
        return ", ".join(f"{each[key]:.1%}" for key in LATENCIES)

    return (
        f"This is {LABEL}. At {scores['low_load']:g}× FCFS's capacity, the worst errors in p50 TTFT, p90 TTFT and "
        f"TPOT are {errors(scores)}, and two live runs differ by {errors(scores['noise'])}. "
        f"At {scores['high_load']:g}×, violation rates are within {100 * scores['violation_rate_error']:.1f} points. "
        "A fleet's loads are multiples of its own capacity, so the last panel does not compare routers."
    )
