"""A column's cells, and their way into and out of Arrow.

`pa.array` and `to_numpy` import pandas, which takes longer than reading most traces, so buffers are used here.
"""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


class Decimals(NamedTuple):
    """JSON's numbers as they were written, since a float would lose the last digits of an epoch time."""

    text: pa.Array


# A list holds the values that do not fit one Arrow array of a plain type.
Cells: TypeAlias = pa.Array | Decimals | list[object]


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string())


def is_integer_list(kind: pa.DataType) -> bool:
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    return bool(is_list and pa.types.is_integer(kind.value_type))


def flat(table: pa.Table) -> pa.Table:
    """Give each field of a struct a column of its own, under a dotted name such as usage.prompt_tokens."""
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table


def as_cells(column: pa.Array | pa.ChunkedArray) -> Cells:
    """Return the column as numbers, durations, text or lists of integers, or else as Python's values."""
    array = pa.concat_arrays(column.chunks) if isinstance(column, pa.ChunkedArray) else column
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    kind = array.type
    if pa.types.is_timestamp(kind):  # as text in UTC, since a datetime would drop the nanoseconds
        return array.cast(pa.timestamp(kind.unit)).cast(pa.string())
    if pa.types.is_floating(kind):
        return array.cast(pa.float64())
    is_plain = (
        pa.types.is_integer(kind) or pa.types.is_duration(kind) or is_text(kind) or is_integer_list(kind)
    )
    return array if is_plain else list(array.to_pylist())


def distinct(cells: Cells) -> tuple[list[object], NDArray[np.int64]]:
    """Return the values in order of first use, and each row's index into them. Lists may repeat."""
    if isinstance(cells, Decimals):
        texts, index = distinct(cells.text)
        return [Decimal(str(text)) for text in texts], index
    if isinstance(cells, list) or is_integer_list(cells.type):
        return cells if isinstance(cells, list) else cells.to_pylist(), np.arange(len(cells))
    encoded = cells.dictionary_encode(null_encoding="encode")
    return encoded.dictionary.to_pylist(), integers(encoded.indices)


def integers(array: pa.Array) -> NDArray[np.int64]:
    """Cast an array that has no nulls. Raises ArrowInvalid if a value is not a 64-bit integer."""
    if array.type != pa.int64():
        array = array.cast(pa.int64())
    return view(array, np.int64)[: len(array)]


def view(array: pa.Array, dtype: type[np.integer[Any]]) -> NDArray[Any]:
    """Return an array's own buffer from its first row on: a number's values, or a list's offsets."""
    buffer = array.buffers()[1] or b""
    return np.frombuffer(buffer, dtype, len(buffer) // np.dtype(dtype).itemsize)[array.offset :]


def byte_strings(kind: pa.DataType, offsets: NDArray[np.int64], data: bytes | NDArray[Any]) -> pa.Array:
    """Cut `data` at these offsets into an array of `pa.large_string()` or `pa.large_binary()`."""
    return pa.Array.from_buffers(kind, len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])


def decimals(texts: Sequence[bytes]) -> Decimals:
    offsets = np.append(0, np.fromiter(map(len, texts), np.int64, len(texts)).cumsum())
    return Decimals(byte_strings(pa.large_string(), offsets, b"".join(texts)))
