"""What every kind of file gives: the names of its columns, and its rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cascade.errors import InputError

Rows = Iterator[tuple[int, Sequence[object]]]  # each with its line number


@dataclass(frozen=True)
class Source:
    path: Path | str
    line: int | None  # of the header, or of the first row
    columns: list[str]
    rows: Callable[[Sequence[str]], Rows]  # with the cells of these columns; None where there is none
    semicolons: bool = False  # between cells, which is the mark of a locale with decimal commas
    synthetic: bool = False
    durations: Sequence[str] = ()  # the columns whose type is a span of time; their cells are in nanoseconds
    row_labels: Any = None  # a DataFrame's index, by which errors name its rows

    def error(self, line: int | None, reason: object) -> InputError:
        """Return an error that names the source and the row, if there is one."""
        if line is None:
            return InputError(f"{self.path}: {reason}")
        if self.row_labels is None:
            return RowError(self.path, line, reason)
        return InputError(f"{self.path}, row {self.row_labels[line]}: {reason}")


class RowError(InputError):
    def __init__(self, path: Path | str, line: int, reason: object) -> None:
        super().__init__(f"{path}:{line}: {reason}")
