"""The columns of a Parquet file."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cascade.errors import InputError
from cascade.files import FORMAT_VERSION, check_version
from cascade.traces import limits, names
from cascade.traces.readers import arrow
from cascade.traces.readers.source import Batch, Source
from cascade.traces.readers.stream import opened

_BATCH_ROWS = 2**14


def parquet_source(path: Path) -> Source:
    def batches(columns: Sequence[str]) -> Iterator[Batch]:
        wanted = [by_key.get(names.key(column)) for column in columns]
        present = [column for column in dict.fromkeys(wanted) if column]
        with _parquet(path) as file:
            limits.check_size(path, rows=file.metadata.num_rows, size_bytes=_size_bytes(file, present))
            first_row = 1
            for batch in filter(len, file.iter_batches(_BATCH_ROWS, columns=present, use_threads=False)):
                batch.validate(full=True)
                table = arrow.flat(pa.Table.from_batches([batch]))
                cells = [arrow.as_cells(table[column]) if column else None for column in wanted]
                yield Batch(first_row + np.arange(len(table)), cells)
                first_row += len(table)

    with _parquet(path) as file:
        schema = file.schema_arrow
        by_key = {
            names.key(column): column for column in arrow.flat(pa.Table.from_batches([], schema)).column_names
        }
    # A simulation's requests.parquet is a trace too.
    ours = schema.metadata if b"synthetic" in (schema.metadata or {}) else {}
    version = ours.get(b"format_version", b"")
    check_version(path, int(version) if version.isdigit() else FORMAT_VERSION)
    return Source(path, 1, list(by_key.values()), batches, synthetic=ours.get(b"synthetic") == b"true")


@contextmanager
def _parquet(path: Path) -> Iterator[pq.ParquetFile]:
    with opened(path) as file:
        try:
            yield pq.ParquetFile(file, page_checksum_verification=True)
        except InputError:
            raise
        except (pa.ArrowException, OSError, ValueError, KeyError, OverflowError) as error:
            raise InputError(f"{path}: a damaged or cut-off Parquet file: {error}") from error


def _size_bytes(file: pq.ParquetFile, columns: list[str]) -> int:
    """Return the size of these columns once read. Runs of equal values take next to no space in the file."""
    groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
    chunks = (group.column(index) for group in groups for index in range(group.num_columns))
    starts = tuple(f"{column}." for column in columns)
    read = (chunk for chunk in chunks if f"{chunk.path_in_schema}.".startswith(starts))
    return sum(max(chunk.total_uncompressed_size, 8 * chunk.num_values) for chunk in read)
