"""From the rows of one or more files to a trace."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from cascade.config.schema import TraceConfig
from cascade.traces import limits
from cascade.traces.block_ids import tree_from_ids
from cascade.traces.cache import checksum
from cascade.traces.readers.block_size import tokens_per_id
from cascade.traces.readers.cells import open_source
from cascade.traces.readers.layout import is_header
from cascade.traces.readers.notes import notes
from cascade.traces.readers.rows import Table, read_table
from cascade.traces.readers.source import Source
from cascade.traces.readers.values import ABSENT
from cascade.traces.store import content_sha256
from cascade.traces.trace import DEFAULT_CLASS, Trace, merge, number_by_first_use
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
    arrival_s = (table.time_ns[kept] - start_ns) / 10**9
    order = np.argsort(arrival_s, kind="stable")
    kept = kept[order]
    classes, class_id = _classes(table, table.class_index[kept], default_class)
    trace = Trace(
        name=default_class,
        arrival_s=arrival_s[order],
        input_tokens=table.input_tokens[kept],
        output_tokens=table.output_tokens[kept],
        class_id=class_id,
        conversation=number_by_first_use(_conversations(table)[kept]),
        tree=tree_from_ids(
            table.prefix_ids[kept].tolist(), table.input_tokens[kept], block_tokens or BLOCK_TOKENS
        ),
        classes=classes,
        synthetic=table.synthetic,
        checksums={},
    )
    name = Path(table.source.path).name
    return replace(trace, notes=tuple(f"{name}: {note}" for note in notes(table, trace, block_tokens)))


def _classes(
    table: Table, class_index: NDArray[np.int64], default_class: str
) -> tuple[tuple[str, ...], NDArray[np.int32]]:
    """Names that differ only in case, or by a full stop, are one class, spelled as most rows spell it."""
    names = [name or default_class for name in table.class_names]
    uses = Counter[str]()
    for name, rows in zip(names, np.bincount(class_index).tolist(), strict=False):
        if rows:
            uses[name] += rows
    folded = {name: name.casefold().rstrip(".") for name in uses}
    spelling = {folded[name]: name for name in sorted(uses, key=lambda name: (uses[name], -len(name), name))}
    classes = tuple(sorted(spelling.values()))
    if len(classes) > limits.MAX_CLASSES:
        raise table.source.error(
            None,
            f"{table.layout.columns['class']} names {len(classes):,} classes, over the limit of "
            f"{limits.MAX_CLASSES}; choose another column with trace.columns.class=NAME, or leave NAME out for none",
        )
    number = {name: classes.index(spelling[folded[name]]) for name in uses}
    return classes, np.array([number.get(name, 0) for name in names], np.int32)[class_index]


def _conversations(table: Table) -> NDArray[np.int64]:
    """Label each row, equally where rows share a session or are linked through parents, in any order."""
    mentions = np.append(table.session, table.parent)
    rows = np.flatnonzero(mentions != ABSENT) % len(table.line)
    _, first, session = np.unique(mentions[mentions != ABSENT], return_index=True, return_inverse=True)
    linked = np.array([rows, rows[first][session]])  # each row, and the first to mention the same session
    leader = np.arange(len(table.line))  # a union-find, which joins all pairs at once
    while (linked := leader[linked[:, leader[linked[0]] != leader[linked[1]]]]).size:
        np.minimum.at(leader, linked.max(axis=0), linked.min(axis=0))
        while (leader != leader[leader]).any():
            leader = leader[leader]
    return leader
