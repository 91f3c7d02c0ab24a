"""Numbers as captions give them."""

from collections.abc import Iterable

import pandas as pd

from analysis.report.style import label


def number(value: float, spec: str) -> str:
    return "undefined" if pd.isna(value) else format(value, spec)


def listing(rows: pd.DataFrame, by: str, column: str, spec: str, unit: str = "") -> str:
    """Return `column` as a list whose items are named from `by`, such as "FCFS 61%, EDF 60%"."""
    pairs = zip(rows[by], rows[column], strict=True)
    return ", ".join(f"{label(key)} {number(v, spec)}{unit if pd.notna(v) else ''}" for key, v in pairs)


def span(values: "pd.Series[float]", spec: str) -> str:
    low, high = number(values.min(), spec), number(values.max(), spec)
    return low if low == high else f"{low} to {high}"


def joined(items: Iterable[str]) -> str:
    """Return "a, b and c"."""
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last
