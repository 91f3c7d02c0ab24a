"""A table's rows, checked and in common units."""

from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cascade.config.schema import TraceConfig
from cascade.traces.readers import arrow, casts, values
from cascade.traces.readers.arrow import Cells
from cascade.traces.readers.cells import Parser, parse_cells
from cascade.traces.readers.clock import DATE_TIMES, DURATIONS, Clock, find_clock
from cascade.traces.readers.layout import Layout, find_layout
from cascade.traces.readers.source import Source
from cascade.traces.readers.values import ABSENT


@dataclass(frozen=True)
class Table:
    """Each array has an entry a row. An empty cell is ABSENT, unless the comment says otherwise."""

    source: Source
    layout: Layout
    clock: Clock | None  # None without a time column
    synthetic: bool
    class_names: list[str]  # the first is "", for rows that name no class
    line: NDArray[np.int64]
    time_ns: NDArray[np.int64]
    input_tokens: NDArray[np.int64]
    output_tokens: NDArray[np.int64]
    prefix_ids: NDArray[Any]  # bytes, as `values.packed_ids` gives them; an empty cell has none
    block_tokens: NDArray[np.int64]
    class_index: NDArray[np.int64]  # into `class_names`
    session: NDArray[np.int64]  # rows with the same session, or linked through parents, are one conversation
    parent: NDArray[np.int64]


def read_table(source: Source, config: TraceConfig, needs_times: bool) -> Table:
    try:
        layout = find_layout(source.columns, config.columns, needs_times)
    except ValueError as error:
        raise source.error(source.line, error) from error
    batches = source.batches(list(layout.columns.values()))
    if (first := next(batches, None)) is None:
        raise source.error(None, "there is a header, but no request")
    class_numbers = {"": 0}
    parsers = _parsers(source, config, class_numbers)
    clock = None
    if "time" in layout.columns:
        clock = _evident_clock(first.columns[list(layout.columns).index("time")], config)
        parsers["time"] = _time_parser(clock, config) if clock else parsers["time"]
    elif config.fraction < 1 or config.time_unit or config.time_format:
        key = "fraction" if config.fraction < 1 else "time_unit" if config.time_unit else "time_format"
        raise source.error(None, f"trace.{key} needs a time column; name it with trace.columns.time=NAME")
    columns = [
        (name, parsers[role]._replace(empty=None) if role in layout.form.required else parsers[role])
        for role, name in layout.columns.items()
    ]
    lines, parsed = parse_cells(source, chain([first], batches), columns)
    cells = dict(zip(layout.columns, parsed, strict=True))

    time_ns = np.zeros(len(lines), np.int64)
    if time_column := layout.columns.get("time"):
        try:
            clock = clock or find_clock(cells["time"], time_column, config.time_unit, layout.form.time_unit)
            time_ns = clock.nanoseconds(cells["time"])
        except ValueError as error:
            raise source.error(None, f"{time_column} {error}") from error
    inputs, outputs = cells["input_tokens"], cells["output_tokens"]
    if not outputs.any():
        raise source.error(None, "no request has any output tokens")
    if len(empty := np.flatnonzero((inputs == 0) & (outputs > 0))):
        reason = f"{layout.columns['input_tokens']} is 0, but a prompt has at least one token"
        raise source.error(lines[empty[0]], reason)
    synthetic = source.synthetic or ("kind" in cells and bool(cells["kind"].any()))
    optional = (
        cells[role] if role in cells else np.full(len(lines), parsers[role].empty, parsers[role].dtype)
        for role in ("prefix_ids", "block_tokens", "class", "session", "parent")
    )
    return Table(
        source, layout, clock, synthetic, list(class_numbers), lines, time_ns, inputs, outputs, *optional
    )


def _evident_clock(times: Cells | None, config: TraceConfig) -> Clock | None:
    """Tell date-times and durations by the first time. Returns None for numbers, whose unit is found later."""
    if config.time_format:
        return DATE_TIMES
    if isinstance(times, pa.Array) and pa.types.is_duration(times.type):
        return DURATIONS
    if isinstance(times, pa.Array) and arrow.is_text(times.type):
        times = times[:1].to_pylist()
    return DATE_TIMES if isinstance(times, list) and values.is_date_time(times[0]) else None


def _time_parser(clock: Clock, config: TraceConfig) -> Parser:
    if clock is DURATIONS:
        return Parser(values.duration_ticks, casts.duration_ticks)
    parse = partial(values.date_time_ticks, time_format=config.time_format)
    return Parser(parse, None if config.time_format else casts.date_time_ticks)


def _parsers(source: Source, config: TraceConfig, class_numbers: dict[str, int]) -> dict[str, Parser]:
    """Return each role's parser. That of classes numbers the names in `class_numbers` as it meets them."""
    time_marks, count_marks = values.marks("trace.decimal_mark", config.decimal_mark, source.semicolons)
    count = Parser(partial(values.count, marks=count_marks), casts.count, empty=ABSENT)
    session = Parser(values.session, casts.integer, empty=ABSENT)
    return {
        "time": Parser(
            partial(values.number_ticks, marks=time_marks), partial(casts.number_ticks, marks=time_marks)
        ),
        "input_tokens": count,
        "output_tokens": count,
        "block_tokens": count,
        "prefix_ids": Parser(values.packed_ids, casts.packed_ids, object, empty=b""),
        "class": Parser(
            lambda name: class_numbers.setdefault(values.class_name(name), len(class_numbers)), empty=0
        ),
        "session": session,
        "parent": session,
        "kind": Parser(lambda kind: kind == "synthetic", dtype=bool, empty=False),
    }
