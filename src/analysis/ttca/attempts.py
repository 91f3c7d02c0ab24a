"""A log of attempts: a row each, in any order."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from cascade.errors import InputError
from cascade.traces import names
from cascade.traces.readers import values
from cascade.traces.readers.source import RowError
from cascade.traces.readers.text import text_source

_TRUTH = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


class Attempt(NamedTuple):
    request_id: int | str
    attempt: int  # from 1
    model: str
    latency_s: float
    correct: bool


def read_attempts(path: Path) -> pd.DataFrame:
    """In the order of each request's attempts. The log may count them from 0 or from 1."""
    source = text_source(path, lambda columns: len(_absent(columns)) <= 1)
    if absent := _absent(source.columns):
        raise RowError(
            path, source.line, f"expected a header with {', '.join(Attempt._fields)}; no {absent[0]}"
        )
    rows = {line: _parse(path, line, cells) for line, cells in source.rows(Attempt._fields)}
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


def _absent(columns: Sequence[str]) -> list[str]:
    return [field for field in Attempt._fields if names.key(field) not in map(names.key, columns)]


def _parse(path: Path, line: int, cells: Sequence[object]) -> Attempt:
    fields = []
    for (column, parse), cell in zip(_PARSERS.items(), cells, strict=True):
        value = cell.strip() if isinstance(cell, str) else cell
        if value is None or value == "":
            raise RowError(path, line, f"{column} is missing")
        try:
            fields.append(parse(value))
        except ValueError as error:
            raise RowError(path, line, f"{column} {value!r} {error}") from error
    return Attempt._make(fields)


def _seconds(value: object) -> float:
    if values.is_date_time(value):
        raise ValueError("is not a number of seconds")
    # No attempt takes thousands of seconds, so the mark in 1,300 or 1.300 is a decimal one.
    return values.number_ticks(value, {".": True, ",": True}) / values.TICKS


def _truth(value: object) -> bool:
    if (truth := _TRUTH.get(str(value).removesuffix(".0").lower())) is None:
        raise ValueError(f"is not one of {', '.join(_TRUTH)}")
    return truth


_PARSERS: dict[str, Callable[[object], object]] = {
    "request_id": str,
    "attempt": lambda value: values.count(value, {}),
    "model": str,
    "latency_s": _seconds,
    "correct": _truth,
}
