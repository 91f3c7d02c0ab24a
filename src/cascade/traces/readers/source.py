"""What every kind of table gives: the names of its columns, and their cells."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cascade.config.schema import TimeUnit
from cascade.errors import InputError
from cascade.traces.readers.arrow import Cells
from cascade.traces.readers.formats import Format

Records = Iterator[tuple[int, dict[str, Any]]]  # JSON objects, each with its first line


class Batch(NamedTuple):
    """Some consecutive rows, at least one."""

    lines: NDArray[np.int64]  # the number of each row's line
    columns: Sequence[Cells | None]  # None where the table has no such column, or nothing in it

    @classmethod
    def of_rows(cls, rows: Sequence[tuple[int, Sequence[object]]]) -> "Batch":
        lines, cells = zip(*rows, strict=True)
        columns = zip(*cells, strict=True)
        return cls(
            np.array(lines), [None if each.count(None) == len(rows) else list(each) for each in columns]
        )


@dataclass(frozen=True)
class Source:
    path: Path | str
    line: int | None  # of the header, or of the first row
    columns: list[str]
    batches: Callable[[Sequence[str]], Iterator[Batch]]  # reads the columns of these names
    semicolons: bool = False  # between cells, with no sign of decimal points: a locale with decimal commas
    is_json: bool = False
    synthetic: bool = False
    row_labels: Any = None  # a DataFrame's index, or a JSON document's numbers, by which errors name rows
    records: Callable[[], Records] | None = None  # the objects that are its rows, as they were written
    # What its layout or its metadata shows.
    form: Format | None = None
    time_unit: TimeUnit | None = None
    grouped_ids: str | None = None  # the column that was joined from a dict of lists
    notes: list[str] = field(default_factory=list)  # whole once the batches have been read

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
        self.line = line
