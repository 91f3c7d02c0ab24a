"""The errors by group. No single measurement is written out, since those are their publishers'."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from analysis.studies.accuracy.published import INFERENCEX
from analysis.studies.accuracy.score import Scores
from cascade.files import FORMAT_VERSION

METRICS = ("ttft", "tpot")
CALIBRATIONS = ("none", "default", "calibrated")
WORST_POINTS = 10
# What other simulators' authors publish, on other points and under other rules. docs/accuracy.md has the sources.
PEERS: tuple[dict[str, Any], ...] = (
    {"name": "BLIS, its own runs", "statistic": "median", "ttft": 0.176, "tpot": 0.071},
    {"name": "BLIS, InferenceX's Llama", "statistic": "mean", "ttft": 0.22, "tpot": 0.15},
    {"name": "AISimulate, InferenceX", "statistic": "mean", "ttft": 0.485, "tpot": 0.289},
)


def error_table(points: pd.DataFrame) -> pd.DataFrame:
    """A row for each group of points, calibration and metric."""
    return pd.DataFrame(
        {"by": by, "group": group, "calibration": calibration, "metric": metric, **_statistics(errors)}
        for by, group, rows in _groups(points)
        for calibration in CALIBRATIONS
        for metric in METRICS
        if len(errors := rows[f"{metric}_{calibration}"].dropna())
    )


def summary(scores: Scores, left_out: Mapping[str, int], routers: list[dict[str, Any]]) -> dict[str, Any]:
    """The content of gpu_accuracy.json."""
    points, table = scores.points, error_table(scores.points)
    worst = points.loc[
        points[[f"{m}_default" for m in METRICS]].abs().max(axis=1).nlargest(WORST_POINTS).index
    ]
    described = ["publisher", "model", "gpu", "weight_dtype", "tensor_parallel", "instances", "concurrency"]
    return {
        "format_version": FORMAT_VERSION,
        "points": len(points),
        "left_out": dict(left_out),
        "corrections": scores.corrections,
        "corrections_without_model": scores.without_model,
        "errors": table[table["by"] == "source"].drop(columns="by").to_dict("records"),
        "worst": worst[[*described, "input_tokens", "ttft_default", "tpot_default"]]
        .round(2)
        .to_dict("records"),
        "routers": routers,
        "peers": PEERS,
        "settings": _settings(points[points["prefill_instances"] == 0]),
    }


def _groups(points: pd.DataFrame) -> Iterator[tuple[str, str, pd.DataFrame]]:
    is_inferencex = points["publisher"] == INFERENCEX
    sources = (f"{INFERENCEX}, " + points["architecture"]).where(is_inferencex, "Other publishers")
    sources = sources.mask(points["prefill_instances"] > 0, "Separate prefill")
    is_other = sources == "Other publishers"
    labels = {
        "source": sources,
        "publisher": points["publisher"].where(is_other),
        "model": points["model"],
        "gpu": points["gpu"].str.upper().str.replace("_", " "),
        "load": _loads(points),
    }
    for by, label in labels.items():
        for group, rows in points.groupby(label, observed=True):
            yield by, str(group), rows
    yield "source", "All points", points


def _loads(points: pd.DataFrame) -> pd.Series:
    names = ["1 to 8 in flight", "9 to 32 in flight", "33 to 128 in flight", "Over 128 in flight"]
    loads = pd.cut(points["concurrency"].astype(float), [0, 8, 32, 128, np.inf], labels=names)
    loads = loads.cat.add_categories(["All at once", "Open loop"]).fillna("Open loop")
    return loads.mask(points["concurrency"] == points["requests"], "All at once")


def _statistics(errors: pd.Series) -> dict[str, float]:
    sizes = errors.abs()
    shares = {
        "median": sizes.median(),
        "p90": sizes.quantile(0.9),
        "mean": sizes.mean(),
        "worst": sizes.max(),
    }
    shares["bias"] = errors.median()  # below 0 where the simulator is too fast
    return {"points": len(errors)} | {name: round(float(share), 3) for name, share in shares.items()}


def _settings(points: pd.DataFrame) -> list[dict[Any, Any]]:
    """What `profiling.trust` reads."""
    keys = ["model", "gpu", "architecture", "layers", "hidden_size"]
    by_setting = points.filter(regex="_(none|default)$").abs().groupby([points[key] for key in keys])
    return by_setting.median().round(3).assign(points=by_setting.size()).reset_index().to_dict("records")
