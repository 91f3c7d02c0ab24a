"""From the rows of one or more files to a trace."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from cascade.config.schema import TraceConfig
from cascade.errors import InputError
from cascade.traces import limits
from cascade.traces.block_ids import tree_from_ids
from cascade.traces.cache import checksum
from cascade.traces.readers.block_size import tokens_per_id
from cascade.traces.readers.cells import open_source
from cascade.traces.readers.layout import is_header
from cascade.traces.readers.notes import notes
from cascade.traces.readers.rows import Table, read_table
from cascade.traces.readers.source import Source
from cascade.traces.store import content_sha256
from cascade.traces.trace import DEFAULT_CLASS, Trace, merge
from cascade.traces.tree import BLOCK_TOKENS

if TYPE_CHECKING:
    import pandas as pd


def read_trace(
    name: str, files: Mapping[str, Path], config: TraceConfig, *, needs_times: bool = True
) -> Trace:
    """Read files that share a clock, but no ids. A file's key is the class of its rows that name none."""
    sources = {
        class_name: open_source(path, lambda columns: is_header(columns, config.columns))
        for class_name, path in files.items()
    }
    trace = _read(name, sources, config, needs_times)
    return replace(trace, checksums={path.name: checksum(path) for path in files.values()})


def read_frame(frame: "pd.DataFrame", config: TraceConfig, *, needs_times: bool = True) -> Trace:
    """Read a DataFrame. Its checksum is that of the requests, so columns that are not read do not count."""
    from cascade.traces.readers.frame import NAME, frame_source

    trace = _read(NAME, {DEFAULT_CLASS: frame_source(frame)}, config, needs_times)
    return replace(trace, checksums={NAME: content_sha256(trace)})


def _read(name: str, sources: Mapping[str, Source], config: TraceConfig, needs_times: bool) -> Trace:
    tables = {class_name: read_table(source, config, needs_times) for class_name, source in sources.items()}
    start_ns = min(table.time_ns[table.output_tokens > 0].min() for table in tables.values())
    parts = [_trace(class_name, table, start_ns, config.block_tokens) for class_name, table in tables.items()]
    # A result says only that its requests were synthetic, not whether they were the stand-in's.
    is_from_result = any(source.synthetic for source in sources.values())
    description = "the synthetic requests of an earlier run" if is_from_result else ""
    return replace(merge(name, parts), description=description)


def _trace(default_class: str, table: Table, start_ns: int, block_tokens: int | None) -> Trace:
    block_tokens = tokens_per_id(table, block_tokens)
    kept = np.flatnonzero(table.output_tokens)
    rows = kept.tolist()
    classes, class_id = _classes(table, [table.class_name[row] or default_class for row in rows])
    ids = [table.prefix_ids[row] or b"" for row in rows]
    trace = Trace(
        name=default_class,
        arrival_s=(table.time_ns[kept] - start_ns) / 10**9,
        input_tokens=table.input_tokens[kept],
        output_tokens=table.output_tokens[kept],
        class_id=class_id,
        conversation=_conversations(table)[kept],
        tree=tree_from_ids(ids, table.input_tokens[kept].tolist(), block_tokens or BLOCK_TOKENS),
        classes=classes,
        synthetic=table.synthetic,
        checksums={},
    ).in_arrival_order()
    return replace(
        trace,
        notes=tuple(f"{Path(table.source.path).name}: {note}" for note in notes(table, trace, block_tokens)),
    )


def _classes(table: Table, by_request: list[str]) -> tuple[tuple[str, ...], NDArray[np.int32]]:
    """Names that differ only in case, or by a full stop, are one class, spelled as most rows spell it."""
    uses = Counter(by_request)
    folded = {name: name.casefold().rstrip(".") for name in uses}
    spelling = {folded[name]: name for name in sorted(uses, key=lambda name: (uses[name], -len(name), name))}
    classes = tuple(sorted(spelling.values()))
    if len(classes) > limits.MAX_CLASSES:
        raise InputError(
            f"{table.source.path}: {table.layout.columns['class']} names {len(classes):,} classes, over the limit of "
            f"{limits.MAX_CLASSES}; choose another column with trace.columns.class=NAME, or leave NAME out for none"
        )
    number = {name: classes.index(spelling[folded[name]]) for name in uses}
    return classes, np.array([number[name] for name in by_request], np.int32)


def _conversations(table: Table) -> NDArray[np.int64]:
    """A label for each row, equal where rows share a session or are linked through parents, in any order."""
    leader = list(range(len(table.line)))  # a union-find over the rows

    def find(index: int) -> int:
        while leader[index] != index:
            leader[index] = leader[leader[index]]
            index = leader[index]
        return index

    first_mention: dict[str, int] = {}
    for sessions in (table.session, table.parent):
        for index, session in enumerate(sessions):
            if session:
                leader[find(index)] = find(first_mention.setdefault(session, index))
    return np.array([find(index) for index in range(len(leader))], np.int64)
