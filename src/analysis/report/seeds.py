"""Means over seeds, and their intervals."""

import math

import pandas as pd
from scipy.special import stdtrit

CONFIDENCE = 0.95


def half_width(values: "pd.Series[float]") -> float:
    """Return half of Student's interval for the mean. It is undefined for one value."""
    count = int(values.count())
    return float(stdtrit(count - 1, (1 + CONFIDENCE) / 2) * values.sem()) if count > 1 else math.nan


def with_interval(values: "pd.Series[float]", spec: str) -> str:
    """Return the mean as text, such as "2.16 ± 0.97". An interval too narrow to show is left out."""
    if not values.count():
        return "undefined"
    half = half_width(values)
    shown = half > 0 and format(half, spec) != format(0, spec)
    return format(values.mean(), spec) + (f" ± {half:{spec}}" if shown else "")


def mean_over_seeds(rows: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Return a row for each value of `keys`, with each number's mean, and in `seeds` how many rows it is of."""
    groups = rows.groupby(keys, sort=False, dropna=False)
    numbers = rows.select_dtypes("number").columns.difference(keys)
    others = rows.columns.difference(numbers).difference(keys)
    parts = [groups[list(numbers)].mean(), groups[list(others)].first(), groups.size().rename("seeds")]
    return pd.concat(parts, axis="columns").copy().reset_index()
