"""The columns of a pandas DataFrame."""

from collections.abc import Iterator, Sequence
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa

from cascade.errors import InputError
from cascade.traces import limits, names
from cascade.traces.readers import arrow
from cascade.traces.readers.arrow import Cells
from cascade.traces.readers.source import Batch, Source

NAME = "DataFrame"


def frame_source(frame: pd.DataFrame) -> Source:
    """A named index counts as a column, and a column of dicts as one for each key, under dotted names."""
    limits.check_size(NAME, rows=len(frame))
    columns = _columns(frame)

    def batches(wanted: Sequence[str]) -> Iterator[Batch]:
        if len(frame):
            yield Batch(np.arange(len(frame)), [cells(name) for name in wanted])

    def cells(name: str) -> Cells | None:
        found = [column for each, column in columns if names.key(each) == names.key(name)]
        if len(found) > 1:
            raise InputError(f"{NAME}: the column {name} appears twice")
        return _cells(found[0]) if found else None

    synthetic = frame.attrs.get("synthetic") is True
    return Source(
        NAME, None, [name for name, _ in columns], batches, synthetic=synthetic, row_labels=frame.index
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


def _cells(column: pd.Series) -> Cells:
    try:
        return arrow.as_cells(pa.array(column, from_pandas=True))
    except (pa.ArrowException, OverflowError, TypeError, ValueError):  # its values are of several types
        return [None if gap else _plain(cell) for cell, gap in zip(column, column.isna(), strict=True)]


def _plain(cell: object) -> object:
    """Return the cell as a JSONL file would have it."""
    if isinstance(cell, datetime):
        return cell.isoformat()
    if isinstance(cell, np.ndarray | np.generic):
        return cell.tolist()
    return list(cell) if isinstance(cell, tuple | range) else cell
