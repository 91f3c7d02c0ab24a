"""The rows of a pandas DataFrame."""

from collections.abc import Sequence
from datetime import datetime, timedelta

import numpy as np
import pandas as pd

from cascade.errors import InputError
from cascade.traces import limits, names
from cascade.traces.readers.source import Rows, Source

NAME = "DataFrame"


def frame_source(frame: pd.DataFrame) -> Source:
    """A named index counts as a column, and a column of dicts as one for each key, under dotted names."""
    limits.check_size(NAME, rows=len(frame))
    columns = _columns(frame)

    def rows(wanted: Sequence[str]) -> Rows:
        cells = [[None] * len(frame) if c is None else _values(c) for c in map(the_one, wanted)]
        return enumerate(zip(*cells, strict=True))

    def the_one(name: str) -> "pd.Series | None":
        found = [column for each, column in columns if names.key(each) == names.key(name)]
        if len(found) > 1:
            raise InputError(f"{NAME}: the column {name} appears twice")
        return found[0] if found else None

    return Source(
        NAME,
        None,
        [name for name, _ in columns],
        rows,
        synthetic=frame.attrs.get("synthetic") is True,
        durations=[name for name, column in columns if column.dtype.kind == "m"],
        row_labels=frame.index,
    )


def _columns(frame: pd.DataFrame) -> list[tuple[str, pd.Series]]:
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    columns = [(str(name), frame.index.get_level_values(str(name)).to_series()) for name in levels]
    for name, column in frame.items():
        if column.dtype == object and isinstance(next(iter(column.dropna()), None), dict):
            nested = pd.json_normalize([cell if isinstance(cell, dict) else {} for cell in column])
            columns += [(f"{name}.{key}", values) for key, values in nested.items()]
        else:
            columns.append((str(name), column))
    return columns


def _values(column: pd.Series) -> list[object]:
    return [None if gap else _plain(cell) for cell, gap in zip(column, column.isna(), strict=True)]


def _plain(cell: object) -> object:
    """The cell as a JSONL file would have it."""
    if isinstance(cell, datetime):
        return cell.isoformat()
    if isinstance(cell, timedelta):
        return pd.Timedelta(cell).value
    if isinstance(cell, np.ndarray | np.generic):
        return cell.tolist()
    return list(cell) if isinstance(cell, tuple | range) else cell
