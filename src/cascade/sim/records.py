"""Tables of records, declared as classes so that mypy checks field names and Numba sees plain structs."""

from typing import Any, Protocol, TypeVar, cast, get_type_hints, overload

import numpy as np
from numpy.typing import NDArray

# No row. Unlike -1 it is out of bounds, so the uncompiled engine catches any use of it as an index.
NONE = 2**62


class Record:
    """Fields are int, float, bool or another Record. They start at zero unless given a default."""


R = TypeVar("R", bound=Record)
R_co = TypeVar("R_co", bound=Record, covariant=True)


class Table(Protocol[R_co]):
    @overload
    def __getitem__(self, row: int, /) -> R_co: ...
    @overload
    def __getitem__(self, column: str, /) -> NDArray[Any]: ...
    def __len__(self) -> int: ...


def table(record: type[R], rows: int, **columns: object) -> Table[R]:
    array = np.zeros(rows, _dtype(record))
    _fill_defaults(array, record)
    for name, values in columns.items():
        array[name] = values
    return cast(Table[R], array.view(np.recarray))


def single(record: type[R], **fields: object) -> R:
    """One record, which compiled code can change in place."""
    return table(record, 1, **fields)[0]


def _dtype(record: type[Record]) -> np.dtype[Any]:
    fields = get_type_hints(record).items()
    return np.dtype(
        [(name, _dtype(kind) if issubclass(kind, Record) else kind) for name, kind in fields], True
    )


def _fill_defaults(array: NDArray[Any], record: type[Record]) -> None:
    for name, kind in get_type_hints(record).items():
        if issubclass(kind, Record):
            _fill_defaults(array[name], kind)
        elif hasattr(record, name):
            array[name] = getattr(record, name)
