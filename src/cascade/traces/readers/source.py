"""What every kind of file gives: the names of its columns, and its rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from cascade.errors import InputError

Rows = Iterator[tuple[int, Sequence[object]]]  # each with its line number


@dataclass(frozen=True)
class Source:
    line: int  # of the header, or of the first row
    columns: list[str]
    rows: Callable[[Sequence[str]], Rows]  # with the cells of these columns; None where there is none
    semicolons: bool = False  # between cells, which is the mark of a locale with decimal commas
    synthetic: bool = False


class RowError(InputError):
    def __init__(self, path: Path, line: int, reason: object) -> None:
        super().__init__(f"{path}:{line}: {reason}")
