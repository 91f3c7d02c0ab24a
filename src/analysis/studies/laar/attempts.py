"""A log of attempts: a row each, in any order."""

import unicodedata
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from cascade.config.schema import DecimalMark
from cascade.errors import InputError
from cascade.traces import names
from cascade.traces.readers import casts, values
from cascade.traces.readers.cells import Parser, open_source, parse_cells
from cascade.traces.readers.labels import distinct

_TRUTH = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


class Attempt(NamedTuple):
    request_id: int | str
    attempt: int  # from 1
    model: str
    latency_s: float
    correct: bool


def read_attempts(path: Path, decimal_mark: DecimalMark | None = None) -> pd.DataFrame:
    """Read the log, in the order of each request's attempts. It may count them from 0 or from 1.

    Models are matched as a trace's classes are, so `SMALL` and `small` are one.
    """
    source = open_source(path, lambda columns: len(_absent(columns)) <= 1)
    if absent := _absent(source.columns):
        raise source.error(
            source.line, f"expected a header with {', '.join(Attempt._fields)}; no {absent[0]}"
        )
    time_marks, count_marks = values.marks("decimal_mark", decimal_mark, source.semicolons)
    parsers = [
        Parser(str, dtype=object),
        Parser(partial(values.count, marks=count_marks), casts.count),
        Parser(_model, dtype=object),
        Parser(partial(_seconds, marks=time_marks), dtype=float),
        Parser(_truth, dtype=bool),
    ]
    columns = list(zip(Attempt._fields, parsers, strict=True))
    lines, cells = parse_cells(source, source.batches(Attempt._fields), columns)
    if not len(lines):
        raise InputError(f"{path}: the file has no attempts")
    log = pd.DataFrame(dict(zip(Attempt._fields, cells, strict=True)), index=lines)
    spelled, spellings = pd.factorize(log.model)
    models, model_id = distinct(list(spellings), spelled)
    log["model"] = [models[each] for each in model_id]
    log = log.sort_values("attempt", kind="stable")
    first = min(log.attempt.min(), 1)
    expected = log.groupby("request_id").cumcount() + first
    if (wrong := log.index[log.attempt != expected]).size:
        # A lost or repeated row would change that request's TTCA unseen.
        line = wrong[0]
        found, due = log.attempt[line], expected[line]
        problem = f"attempt {found} twice" if found < due else f"no attempt {due}"
        raise source.error(line, f"request {log.request_id[line]} has {problem}")
    return log.assign(attempt=log.attempt + 1 - first)


def _absent(columns: Sequence[str]) -> list[str]:
    return [field for field in Attempt._fields if names.key(field) not in map(names.key, columns)]


def _model(value: object) -> str:
    """Unlike a class's, a model's name may be a long path."""
    return " ".join(unicodedata.normalize("NFKC", str(value)).split())


def _seconds(value: object, marks: values.Marks) -> float:
    if values.is_date_time(value):
        raise ValueError("is not a number of seconds")
    seconds, ticks = values.number_ticks(value, marks)
    return (seconds * values.TICKS + ticks) / values.TICKS


def _truth(value: object) -> bool:
    if (truth := _TRUTH.get(str(value).removesuffix(".0").lower())) is None:
        raise ValueError(f"is not one of {', '.join(_TRUTH)}")
    return truth
