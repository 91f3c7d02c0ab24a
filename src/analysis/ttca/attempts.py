"""A log of attempts: a row each, in any order."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from cascade.errors import InputError
from cascade.traces.readers import values
from cascade.traces.readers.formats import column_key
from cascade.traces.readers.text import Record, RowError, records

_TRUTH = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


class Attempt(NamedTuple):
    request_id: int | str
    attempt: int  # from 1
    model: str
    latency_s: float
    correct: bool


def read_attempts(path: Path) -> pd.DataFrame:
    """In the order of each request's attempts. The log may count them from 0 or from 1."""
    rows = {line: _parse(path, line, record) for line, record in records(path, Attempt._fields)}
    if not rows:
        raise InputError(f"{path}: the file has no attempts")
    log = pd.DataFrame(rows.values(), index=list(rows), columns=Attempt._fields).sort_values(
        "attempt", kind="stable"
    )
    first = min(log.attempt.min(), 1)
    expected = log.groupby("request_id").cumcount() + first
    if (wrong := log.index[log.attempt != expected]).size:
        # A lost or repeated row would change that request's TTCA unseen.
        row, due = rows[wrong[0]], expected[wrong[0]]
        problem = f"attempt {row.attempt} twice" if row.attempt < due else f"no attempt {due}"
        raise RowError(path, wrong[0], f"request {row.request_id} has {problem}")
    return log.assign(attempt=log.attempt + 1 - first)


def _parse(path: Path, line: int, record: Record) -> Attempt:
    fields = []
    for column, parse in _PARSERS.items():
        value = record.get(column_key(column))
        value = value.strip() if isinstance(value, str) else value
        if value is None or value == "":
            raise RowError(path, line, f"{column} is missing")
        try:
            fields.append(parse(value))
        except ValueError as error:
            raise RowError(path, line, f"{column} {value!r} {error}") from error
    return Attempt._make(fields)


def _seconds(value: object) -> float:
    if ":" in str(value):
        raise ValueError("is not a number of seconds")
    return values.time_ns(value, "seconds") / 1e9


def _truth(value: object) -> bool:
    if (truth := _TRUTH.get(values.label(value).lower())) is None:
        raise ValueError(f"is not one of {', '.join(_TRUTH)}")
    return truth


_PARSERS: dict[str, Callable[[object], object]] = {
    "request_id": str,
    "attempt": values.count,
    "model": str,
    "latency_s": _seconds,
    "correct": _truth,
}
