"""What a simulation gives back, and the three files that store it."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from cascade.config import outputs
from cascade.errors import InputError
from cascade.files import FORMAT_VERSION, atomic, json_bytes
from cascade.results.causes import CAUSES, Columns
from cascade.traces.store import save_trace
from cascade.traces.trace import Trace

if TYPE_CHECKING:
    import pandas as pd

TRACE_FILE = "trace.npz"
CAVEATS = ("precision_note", "trust")  # sentences that a summary has only where they apply
_LABELS = ["class", "status", "cause", "tenant"]
FAILED = 2  # in the `rejected` column of a live run


@dataclass(frozen=True)
class Result:
    """One simulation. docs/formats.md describes the keys and the columns."""

    summary: dict[str, Any]
    manifest: dict[str, Any] = field(repr=False)
    _columns: Columns = field(repr=False)
    _classes: tuple[str, ...] = field(repr=False)
    _make_steps: "Callable[[], pd.DataFrame] | None" = field(default=None, repr=False, compare=False)
    _trace: Trace | None = field(default=None, repr=False)
    _tenants: tuple[str, ...] = field(default=(), repr=False)  # with none, the class is the tenant

    @cached_property
    def requests(self) -> "pd.DataFrame":
        """A row a request, in the trace's order."""
        frame: pd.DataFrame = self._table().to_pandas().astype(dict.fromkeys(_LABELS, "str"))
        frame.attrs["synthetic"] = self.summary["synthetic"]  # the mark stays if it is used as a trace
        return frame

    @cached_property
    def steps(self) -> "pd.DataFrame":
        """A row for each step of each instance, in order of their starts. The first use simulates again."""
        if self._make_steps is None:
            raise InputError("only a simulation has steps, and this result was measured on a live server")
        return self._make_steps()

    def write(self, folder: Path | str, *, requests: bool = True) -> None:
        """Write requests.parquet, manifest.json and summary.json. The summary marks a whole result.

        They replace an earlier result of the same kind, simulated or live. Any other file raises InputError.
        """
        folder = Path(folder)
        own = outputs.REPLAY if "server" in self.manifest else outputs.RESULT
        written = ["summary.json", "manifest.json", *["requests.parquet"] * requests]
        written += [TRACE_FILE] * bool(self._trace)
        outputs.check_outputs(folder, {name: {**outputs.TRACE, **own}[name] for name in written})
        # An earlier result stays until all of this one is on the disk, and a second writer waits.
        with atomic(folder / "summary.json") as summary, atomic(folder / "manifest.json") as manifest:
            summary.write_bytes(json_bytes(self.summary))
            manifest.write_bytes(json_bytes(self.manifest))
            with atomic(folder / "requests.parquet") if requests else nullcontext() as scratch:
                if scratch:
                    self._write_requests(scratch)
                (folder / "summary.json").unlink(missing_ok=True)
            if self._trace:
                save_trace(self._trace, folder / TRACE_FILE)

    def _write_requests(self, path: Path) -> None:
        table = self._table()
        # With no Arrow schema in the file, readers get the labels as plain strings.
        options = {"use_dictionary": _LABELS, "store_schema": False, "write_statistics": False}
        with pq.ParquetWriter(path, table.schema, **options) as writer:
            writer.write_table(table)
            synthetic = str(self.summary["synthetic"]).lower()
            writer.add_key_value_metadata({"format_version": str(FORMAT_VERSION), "synthetic": synthetic})

    def _table(self) -> pa.Table:
        labels = {
            "class_id": ("class", self._classes),
            "rejected": ("status", ("completed", "rejected", "failed")),
            "cause_id": ("cause", CAUSES),
            "tenant_id": ("tenant", self._tenants or self._classes),
        }
        arrays = {}
        for name, values in self._columns.items():
            if name in labels:
                arrays[labels[name][0]] = _labelled(values, labels[name][1])
            else:
                arrays[name] = _array(values)
        return pa.table(arrays)


def with_trace(result: Result, trace: Trace) -> Result:
    """A result that also writes its trace. `cascade explain` needs that where no file holds the trace."""
    return replace(
        result,
        manifest=result.manifest | {"trace": result.manifest["trace"] | {"stored": True}},
        _trace=trace,
    )


# pa.array would do for these two, but it imports pandas, which takes longer than a small simulation.


def _array(values: NDArray[Any]) -> pa.Array:
    if hasattr(values, "mask") or values.dtype.kind not in "bif":  # only a live run has these
        return pa.array(values)
    data = np.packbits(values, bitorder="little") if values.dtype == bool else np.ascontiguousarray(values)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(data)])


def _labelled(ids: NDArray[Any], labels: tuple[str, ...]) -> pa.Array:
    """The label of each id, or null for an id past the last label."""
    encoded = [label.encode() for label in labels]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    words = pa.Array.from_buffers(
        pa.string(), len(labels), [None, *map(pa.py_buffer, (offsets, b"".join(encoded)))]
    )
    buffers = [
        _array(values).buffers()[1] for values in (ids < len(labels), ids.astype(np.int32) % len(labels))
    ]
    return pa.DictionaryArray.from_buffers(pa.dictionary(pa.int32(), pa.string()), len(ids), buffers, words)
