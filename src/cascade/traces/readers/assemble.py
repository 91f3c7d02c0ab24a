"""From the rows of one or more files to a trace."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from cascade.config.schema import TraceConfig
from cascade.errors import InputError
from cascade.traces.cache import checksum
from cascade.traces.catalogue import with_length_files
from cascade.traces.readers.block_size import tokens_per_id
from cascade.traces.readers.cells import open_source
from cascade.traces.readers.delays import timing
from cascade.traces.readers.grouped_ids import with_joined_ids, with_sized_ids
from cascade.traces.readers.history import with_history
from cascade.traces.readers.labels import classes_of, conversations_of, tenants_of
from cascade.traces.readers.layout import is_header
from cascade.traces.readers.nested import unpacked
from cascade.traces.readers.notes import notes
from cascade.traces.readers.prefixes import prefix_tree
from cascade.traces.readers.rows import Table, read_table
from cascade.traces.readers.source import Source
from cascade.traces.readers.weka import is_weka, read_weka
from cascade.traces.store import content_sha256
from cascade.traces.trace import DEFAULT_CLASS, Trace, merge, number_by_first_use
from cascade.traces.tree import BLOCK_TOKENS

if TYPE_CHECKING:
    import pandas as pd


def read_trace(
    name: str, files: Mapping[str, Path], config: TraceConfig, *, needs_times: bool = True
) -> Trace:
    """Read files that share a clock, but no ids. A file's key is the class of its rows that name none."""
    first, *others = files.values()
    if not others and is_weka(first):
        trace = read_weka(name, first, config)
    else:
        sources = {class_name: _open(path, config) for class_name, path in files.items()}
        trace = _read(name, sources, config, needs_times)
    return replace(trace, checksums={path.name: checksum(path) for path in with_length_files(files.values())})


def _open(path: Path, config: TraceConfig) -> Source:
    def has_requests(columns: Sequence[str]) -> bool:
        return is_header(columns, config.columns)

    try:
        return unpacked(open_source(path, has_requests), has_requests, config.sessions)
    except RecursionError as error:
        raise InputError(f"{path}: the JSON is nested too deeply") from error


def read_frame(frame: "pd.DataFrame", config: TraceConfig, *, needs_times: bool = True) -> Trace:
    """Read a DataFrame. Its checksum is that of the requests, so columns that are not read do not count."""
    from cascade.traces.readers.frame import NAME, frame_source

    trace = _read(NAME, {DEFAULT_CLASS: frame_source(frame)}, config, needs_times)
    return replace(trace, checksums={NAME: content_sha256(trace)})


def _read(name: str, sources: Mapping[str, Source], config: TraceConfig, needs_times: bool) -> Trace:
    tables = {
        class_name: with_sized_ids(
            read_table(with_joined_ids(source), config, needs_times), config.block_tokens
        )
        for class_name, source in sources.items()
    }
    parts = [_trace(class_name, table, config) for class_name, table in tables.items()]
    start_ns = min(time_ns.min() for _, time_ns in parts)
    # A result says only that its requests were synthetic, not whether they were the stand-in's.
    is_from_result = any(source.synthetic for source in sources.values())
    description = "the synthetic requests of an earlier run" if is_from_result else ""
    on_one_clock = [replace(part, arrival_s=(time_ns - start_ns) / 10**9) for part, time_ns in parts]
    return replace(merge(name, on_one_clock), description=description)


def _trace(default_class: str, table: Table, config: TraceConfig) -> tuple[Trace, NDArray[np.int64]]:
    """Return the table's trace, and its requests' times on the table's own clock."""
    block_tokens, labels = tokens_per_id(table, config.block_tokens), conversations_of(table)
    turn_times = timing(table, labels) if table.has_turns else None
    time_ns = turn_times.time_ns if turn_times else table.time_ns
    kept = np.flatnonzero(table.output_tokens)
    if turn_times:
        kept = kept[np.argsort(turn_times.place[kept])]
    arrival_s = (time_ns[kept] - time_ns[kept].min()) / 10**9
    order = np.argsort(arrival_s, kind="stable")
    kept = kept[order]
    classes, class_id = classes_of(table, kept, default_class)
    tenants, tenant_id = tenants_of(table, kept, (classes, class_id)) or ((), None)
    conversation = number_by_first_use(labels[kept])
    trace = Trace(
        name=default_class,
        arrival_s=arrival_s[order],
        input_tokens=table.input_tokens[kept],
        output_tokens=table.output_tokens[kept],
        class_id=class_id,
        conversation=conversation,
        tree=prefix_tree(table, kept, conversation, block_tokens or BLOCK_TOKENS),
        classes=classes,
        synthetic=table.synthetic,
        checksums={},
        notes=turn_times.notes if turn_times else (),
        after_reply=bool(turn_times and turn_times.after_reply),
        tenant_id=tenant_id,
        tenants=tenants,
    )
    if turn_times:
        trace = with_history(trace, turn_times.turns(kept, conversation), table, kept, config.history)
    name, said = Path(table.source.path).name, (*notes(table, trace, block_tokens), *trace.notes)
    return replace(trace, notes=tuple(f"{name}: {note}" for note in said)), time_ns[kept]
