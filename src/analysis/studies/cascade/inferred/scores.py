"""Our figures at each fit, beside the paper's."""

import math
from typing import Any

import pandas as pd

from analysis.report.scoring import verdict
from analysis.studies.cascade.inferred import paper
from analysis.studies.cascade.inferred.search import Fit

_KEYS = ["unknown", "model", "policy", "measure"]


def measure_rows(fits: list[Fit]) -> pd.DataFrame:
    rows = [
        (fit.unknown, fit.model, policy, name, fit.seed, fit.value, ours)
        for fit in fits
        for policy, measures in fit.measures.items()
        for name, ours in measures.items()
    ]
    return pd.DataFrame(rows, columns=[*_KEYS, "seed", "fitted_value", "ours"])


def score(rows: pd.DataFrame) -> list[dict[str, Any]]:
    """Each measure's mean and range over seeds. Where the paper gives that figure, the mean gets a verdict."""
    over_seeds = rows.groupby(_KEYS, sort=False).ours.agg(["mean", "min", "max", "count"])
    scores: list[dict[Any, Any]] = (
        over_seeds.rename(columns={"count": "seeds"}).reset_index().to_dict("records")
    )
    for each in scores:
        if expected := paper.expected(each["model"], each["policy"]).get(each["measure"]):
            each["paper"] = [end if math.isfinite(end) else None for end in (expected.low, expected.high)]
            each["verdict"] = verdict(expected, (each["mean"], each["mean"]))
    return scores
