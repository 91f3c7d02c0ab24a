"""A file's rows, checked and in common units."""

from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from cascade.config.schema import TraceConfig
from cascade.errors import InputError
from cascade.traces.readers import values
from cascade.traces.readers.cells import Column, Parser, parse_cells
from cascade.traces.readers.clock import DATE_TIMES, DURATIONS, Clock, find_clock
from cascade.traces.readers.layout import Layout, find_layout
from cascade.traces.readers.source import Source


@dataclass(frozen=True)
class Table:
    """Each array or list has an entry a row. A list has None where the cell is empty."""

    source: Source
    layout: Layout
    clock: Clock | None  # None without a time column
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


def read_table(source: Source, config: TraceConfig, needs_times: bool) -> Table:
    path = source.path
    try:
        layout = find_layout(source.columns, config.columns, needs_times)
    except ValueError as error:
        raise source.error(source.line, error) from error
    rows = source.rows(list(layout.columns.values()))
    if (first := next(rows, None)) is None:
        raise InputError(f"{path}: there is a header, but no request")
    time_column = layout.columns.get("time")
    if not time_column and (config.fraction < 1 or config.time_unit or config.time_format):
        key = "fraction" if config.fraction < 1 else "time_unit" if config.time_unit else "time_format"
        raise InputError(f"{path}: trace.{key} needs a time column; name it with trace.columns.time=NAME")
    is_dated = bool(config.time_format) or (bool(time_column) and values.is_date_time(first[1][0]))
    parsers = _parsers(source, config, is_dated)
    columns = [
        Column(name, parsers[role], role in layout.form.required) for role, name in layout.columns.items()
    ]
    lines, parsed = parse_cells(source, chain([first], rows), columns)
    cells = dict(zip(layout.columns, parsed, strict=True))

    try:
        clock = DATE_TIMES if is_dated else DURATIONS if time_column in source.durations else None
        if time_column and not clock:
            clock = find_clock(cells["time"], time_column, config.time_unit, layout.form.time_unit)
        time_ns = clock.nanoseconds(cells["time"]) if clock else np.zeros(len(lines), np.int64)
    except ValueError as error:
        raise InputError(f"{path}: {time_column} {error}") from error
    inputs, outputs = (np.array(cells[role], np.int64) for role in ("input_tokens", "output_tokens"))
    if not outputs.any():
        raise InputError(f"{path}: no request has any output tokens")
    if len(empty := np.flatnonzero((inputs == 0) & (outputs > 0))):
        reason = f"{layout.columns['input_tokens']} is 0, but a prompt has at least one token"
        raise source.error(lines[empty[0]], reason)
    synthetic = source.synthetic or any(cells.get("kind", ()))
    absent = [None] * len(lines)
    optional = (
        cells.get(role, absent) for role in ("prefix_ids", "block_tokens", "class", "session", "parent")
    )
    return Table(source, layout, clock, synthetic, np.array(lines), time_ns, inputs, outputs, *optional)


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
