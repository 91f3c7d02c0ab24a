"""Tables of records. They are declared as classes, so that mypy checks the names of their fields."""

from collections.abc import Iterable
from functools import cache
from inspect import get_annotations
from typing import Annotated, Any, Protocol, TypeVar, cast, get_args, get_origin, overload

import numpy as np
from numpy.typing import NDArray

# For the number of a row, or a count that cannot pass two billion. Narrow fields save cache misses.
Int32 = Annotated[int, np.int32]
# No row. Unlike -1 it is out of bounds, so the uncompiled engine catches any use of it as an index.
NONE = 2**31 - 1

_ROWS_AT_ONCE = 2048


class Record:
    """Fields are numbers, booleans or other records. They start at zero unless given a default."""


R = TypeVar("R", bound=Record)
R_co = TypeVar("R_co", bound=Record, covariant=True)


class Table(Protocol[R_co]):
    @overload
    def __getitem__(self, row: int, /) -> R_co: ...
    @overload
    def __getitem__(self, column: str, /) -> NDArray[Any]: ...
    def __len__(self) -> int: ...


def table(record: type[R], rows: int, **columns: object) -> Table[R]:
    """A new table. Each of `columns` is one value for all rows, or an array with a value for each."""
    array = np.zeros(rows, dtype_of(record))
    filled = [*_defaults(array, record), *((array[name], values) for name, values in columns.items())]
    # A block of rows at a time, since a pass for each column would read a wide table from memory again.
    for start in range(0, rows if filled else 0, _ROWS_AT_ONCE):
        block = slice(start, start + _ROWS_AT_ONCE)
        for column, values in filled:
            column[block] = values[block] if isinstance(values, np.ndarray) else values
    return cast(Table[R], array.view(np.recarray))


def columns_of(rows: Table[Record], names: Iterable[str]) -> dict[str, NDArray[Any]]:
    """Copies of some columns, with integers at full width. Like `table`, it takes a block of rows at a time."""
    array = np.asarray(rows)
    columns = {
        name: np.empty(len(array), int if array.dtype[name] == np.int32 else array.dtype[name])
        for name in names
    }
    for start in range(0, len(array), _ROWS_AT_ONCE):
        block = array[start : start + _ROWS_AT_ONCE]
        for name, column in columns.items():
            column[start : start + _ROWS_AT_ONCE] = block[name]
    return columns


def single(record: type[R], **fields: object) -> R:
    """One record, which compiled code can change in place."""
    return table(record, 1, **fields)[0]


def prefetch(record: Record) -> None:
    """Say that a record will be needed soon. Compiled code then has the CPU fetch it ahead of time."""


@cache
def fields_of(kind: type) -> dict[str, Any]:
    """The annotation of each field of a class, inherited ones first."""
    return {name: field for base in reversed(kind.__mro__) for name, field in get_annotations(base).items()}


def dtype_of(kind: Any) -> np.dtype[Any]:
    """How a value with this annotation lies in memory."""
    if get_origin(kind) is Annotated:
        inner, note, *_ = get_args(kind)
        if get_origin(inner) is tuple:  # the note is its length
            return np.dtype((np.dtype(get_args(inner)[0]), note))
        return np.dtype(np.int32) if kind == Int32 else dtype_of(inner)
    if get_origin(kind) is tuple:
        return np.dtype((np.dtype(get_args(kind)[0]), len(get_args(kind))))
    if kind in (int, float, bool):
        return cast(np.dtype[Any], np.dtype(kind))
    if not isinstance(kind, type):  # a user's rule, which compiled code knows by its address
        return np.dtype(int)
    return np.dtype([(name, dtype_of(field)) for name, field in fields_of(kind).items()], align=True)


def _defaults(array: NDArray[Any], record: type) -> list[tuple[NDArray[Any], object]]:
    columns = []
    for name, kind in fields_of(record).items():
        if isinstance(kind, type) and issubclass(kind, Record):
            columns += _defaults(array[name], kind)
        elif hasattr(record, name):
            columns.append((array[name], getattr(record, name)))
    return columns
