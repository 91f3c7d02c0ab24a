"""A file's rows, checked and in common units."""

from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cascade.config.schema import TraceConfig
from cascade.errors import InputError
from cascade.traces.readers import values
from cascade.traces.readers.cells import Column, Parser, open_source, parse_cells
from cascade.traces.readers.clock import DATE_TIMES, Clock, find_clock
from cascade.traces.readers.layout import Layout, find_layout, is_header
from cascade.traces.readers.source import RowError, Source


@dataclass(frozen=True)
class Table:
    """Each array or list has an entry a row. A list has None where the cell is empty."""

    path: Path
    layout: Layout
    clock: Clock
    synthetic: bool
    line: NDArray[np.int64]
    time_ns: NDArray[np.int64]
    input_tokens: NDArray[np.int64]
    output_tokens: NDArray[np.int64]
    prefix_ids: list[bytes | None]
    block_tokens: list[int | None]
    class_name: list[str | None]
    session: list[str | None]  # rows with the same session, or linked through parents, are one conversation
    parent: list[str | None]


def read_table(path: Path, config: TraceConfig) -> Table:
    source = open_source(path, lambda columns: is_header(columns, config.columns))
    try:
        layout = find_layout(source.columns, config.columns)
    except ValueError as error:
        raise RowError(path, source.line, error) from error
    rows = source.rows(list(layout.columns.values()))
    if (first := next(rows, None)) is None:
        raise InputError(f"{path}: there is a header, but no request")
    is_dated = bool(config.time_format) or values.is_date_time(first[1][list(layout.columns).index("time")])
    parsers = _parsers(source, config, is_dated)
    columns = [
        Column(name, parsers[role], role in layout.form.required) for role, name in layout.columns.items()
    ]
    lines, parsed = parse_cells(path, chain([first], rows), columns)
    cells = dict(zip(layout.columns, parsed, strict=True))

    ticks, time_column = cells["time"], layout.columns["time"]
    try:
        clock = (
            DATE_TIMES
            if is_dated
            else find_clock(ticks, time_column, config.time_unit, layout.form.time_unit)
        )
        time_ns = clock.nanoseconds(ticks)
    except ValueError as error:
        raise InputError(f"{path}: {time_column} {error}") from error
    inputs, outputs = (np.array(cells[role], np.int64) for role in ("input_tokens", "output_tokens"))
    if not outputs.any():
        raise InputError(f"{path}: no request has any output tokens")
    if len(empty := np.flatnonzero((inputs == 0) & (outputs > 0))):
        reason = f"{layout.columns['input_tokens']} is 0, but a prompt has at least one token"
        raise RowError(path, lines[empty[0]], reason)
    synthetic = source.synthetic or any(cells.get("kind", ()))
    absent = [None] * len(lines)
    optional = (
        cells.get(role, absent) for role in ("prefix_ids", "block_tokens", "class", "session", "parent")
    )
    return Table(path, layout, clock, synthetic, np.array(lines), time_ns, inputs, outputs, *optional)


def _parsers(source: Source, config: TraceConfig, is_dated: bool) -> dict[str, Parser]:
    """By role."""
    time_marks, count_marks = values.marks("trace.decimal_mark", config.decimal_mark, source.semicolons)
    count = partial(values.count, marks=count_marks)
    return {
        "time": partial(values.date_time_ticks, time_format=config.time_format)
        if is_dated
        else partial(values.number_ticks, marks=time_marks),
        "input_tokens": count,
        "output_tokens": count,
        "block_tokens": count,
        "prefix_ids": values.packed_ids,
        "class": values.class_name,
        "session": values.session,
        "parent": values.session,
        "kind": lambda kind: kind == "synthetic",
    }
