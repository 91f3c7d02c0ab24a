"""Whole columns at once, where every cell is in its plainest form.

Each cast returns what its namesake in `values` would give for each cell. If any cell is in another form, it
returns None or raises ArrowInvalid. None of the cells may be null. Importing `pyarrow.compute` takes a tenth of
a large file's first read, so columns that are already integers do without it.
"""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cascade.traces import limits
from cascade.traces.block_ids import ID_BYTES
from cascade.traces.readers import arrow
from cascade.traces.readers.arrow import Decimals
from cascade.traces.readers.values import TICKS, Marks

_INTEGER = r"(0|-?[1-9]\d{0,17})"
_DECIMAL = r"^(?P<whole>\d{1,18})(?:\.(?P<ticks>\d{0,9})(?P<rest>\d{0,18}))?$"
_DATE_TIME = r"(19|2[01])\d\d-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d{1,9})?"


def count(cells: pa.Array | Decimals) -> NDArray[np.int64] | None:
    counts = integer(cells)
    return counts if counts is not None and 0 <= counts.min() <= counts.max() <= limits.MAX_TOKENS else None


def integer(cells: pa.Array | Decimals) -> NDArray[np.int64] | None:
    if isinstance(cells, Decimals):
        return None
    return arrow.integers(cells) if pa.types.is_integer(cells.type) or _all_match(cells, _INTEGER) else None


def number_ticks(cells: pa.Array | Decimals, marks: Marks) -> NDArray[np.int64] | None:
    if (whole := integer(cells)) is not None:
        return np.column_stack([whole, np.zeros_like(whole)]) if whole.min() >= 0 else None
    if isinstance(cells, Decimals):
        return _decimal_ticks(cells.text)
    if pa.types.is_floating(cells.type) or (arrow.is_text(cells.type) and marks.is_decimal.get(".")):
        return _decimal_ticks(cells.cast(pa.large_string()))  # a float's shortest spelling, as `str` gives it
    return None


def date_time_ticks(cells: pa.Array | Decimals) -> NDArray[np.int64] | None:
    for zone, suffix in ((None, ""), ("UTC", r"(Z|[+-]\d\d:\d\d)")):
        if not isinstance(cells, Decimals) and _all_match(cells, _DATE_TIME + suffix):
            return _seconds(cells.cast(pa.timestamp("ns", zone)))
    return None


def duration_ticks(cells: pa.Array) -> NDArray[np.int64] | None:
    return _seconds(cells.cast(pa.duration("ns")))


def packed_ids(cells: pa.Array | Decimals) -> NDArray[Any] | None:
    if isinstance(cells, Decimals):
        return None
    if _all_match(cells, rf"\[{_INTEGER}(, ?{_INTEGER})*\]"):
        import pyarrow.compute as pc

        cells = pc.split_pattern(pc.ascii_trim(pc.replace_substring(cells, " ", ""), "[]"), ",")
    elif not arrow.is_integer_list(cells.type):
        return None
    if not pa.types.is_list(cells.type):
        cells = cells.cast(pa.list_(cells.type.value_type))
    if cells.values.null_count:
        return None
    offsets = arrow.view(cells, np.int32)[: len(cells) + 1].astype(np.int64) * ID_BYTES
    packed = arrow.byte_strings(pa.large_binary(), offsets, arrow.integers(cells.values))
    return np.fromiter(packed.to_pylist(), object, len(cells))


def _all_match(cells: pa.Array, pattern: str) -> bool:
    if not arrow.is_text(cells.type):
        return False
    import pyarrow.compute as pc

    return bool(pc.match_substring_regex(cells, f"^{pattern}$").false_count == 0)


def _decimal_ticks(text: pa.Array) -> NDArray[np.int64] | None:
    import pyarrow.compute as pc

    parts = pc.extract_regex(text, _DECIMAL)
    if parts.null_count:
        return None
    ticks = arrow.integers(pc.ascii_rpad(parts.field("ticks"), 9, "0"))
    rest = arrow.integers(pc.ascii_rpad(parts.field("rest"), 18, "0"))
    carry, ticks = np.divmod(ticks + (rest + ticks % 2 > 5 * 10**17), TICKS)  # a half rounds to even
    return np.column_stack([arrow.integers(parts.field("whole")) + carry, ticks])


def _seconds(nanoseconds: pa.Array) -> NDArray[np.int64] | None:
    values = arrow.integers(nanoseconds)
    return np.column_stack(np.divmod(values, TICKS)) if values.min() >= 0 else None
