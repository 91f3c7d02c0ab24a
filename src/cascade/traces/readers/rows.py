"""A table's rows, checked and in common units."""

from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cascade.config.schema import TraceConfig
from cascade.traces.readers.cells import parse_cells
from cascade.traces.readers.clock import Clock, delay_clock, find_clock
from cascade.traces.readers.layout import Layout, find_layout
from cascade.traces.readers.parsers import evident_clock, role_parsers, time_parser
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
    session_cells: dict[str, NDArray[Any]]  # by role, of the roles that only sessions have; times are in ns
    delay_clock: Clock | None  # None without delays
    tenant_names: list[str]  # the first is "", as for classes

    def cells(self, role: str) -> NDArray[Any]:
        return self.session_cells[role] if role in self.session_cells else np.full(len(self.line), ABSENT)

    @property
    def has_turns(self) -> bool:
        return self.layout.reads_sessions and bool((self.session != ABSENT).any())


def read_table(source: Source, config: TraceConfig, needs_times: bool) -> Table:
    try:
        layout = find_layout(source.columns, config, needs_times)
    except ValueError as error:
        raise source.error(source.line, error) from error
    batches = source.batches(list(layout.columns.values()))
    if (first := next(batches, None)) is None:
        raise source.error(None, "there is a header, but no request")
    class_numbers, tenant_numbers = {"": 0}, {"": 0}
    parsers = role_parsers(source, config, class_numbers, tenant_numbers)
    clock = None
    if "time" in layout.columns:
        clock = evident_clock(first.columns[list(layout.columns).index("time")], config)
        if clock:
            parsers["time"] = parsers["end"] = time_parser(clock, config)
    required = set(layout.form.required) - ({"time"} if layout.reads_sessions else set())
    columns = [
        (name, parsers[role]._replace(empty=None) if role in required else parsers[role])
        for role, name in layout.columns.items()
    ]
    lines, parsed = parse_cells(source, chain([first], batches), columns)
    cells = dict(zip(layout.columns, parsed, strict=True))

    clock, delays = _in_nanoseconds(cells, source, layout, config, clock)
    inputs, outputs = cells.pop("input_tokens"), cells.pop("output_tokens")
    if layout.form.input_omits_prefix:
        inputs = inputs + cells["prefix_tokens"]
    time_ns = cells.pop("time") if "time" in cells else np.full(len(lines), ABSENT if delays else 0)
    synthetic = source.synthetic or ("kind" in cells and bool(cells.pop("kind").any()))

    def optional(role: str) -> NDArray[Any]:
        return (
            cells.pop(role)
            if role in cells
            else np.full(len(lines), parsers[role].empty, parsers[role].dtype)
        )

    table = Table(
        source,
        layout,
        clock,
        synthetic,
        list(class_numbers),
        lines,
        time_ns,
        inputs,
        outputs,
        prefix_ids=optional("prefix_ids"),
        block_tokens=optional("block_tokens"),
        class_index=optional("class"),
        session=optional("session"),
        parent=optional("parent"),
        session_cells=cells,
        delay_clock=delays,
        tenant_names=list(tenant_numbers),
    )
    _check(table, config)
    return table


def _in_nanoseconds(
    cells: dict[str, NDArray[Any]], source: Source, layout: Layout, config: TraceConfig, clock: Clock | None
) -> tuple[Clock | None, Clock | None]:
    """Convert the times and delays in `cells`, and return their clocks. Either is None where there are none."""
    delays = None
    for role in [role for role in ("time", "end", "delay") if role in cells]:
        column, given = layout.columns[role], cells[role][cells[role][:, 0] != ABSENT]
        try:
            if role == "delay" and (len(given) or column in source.columns):
                delays = delay_clock(column, config.time_unit)
            elif role == "time" and len(given):
                clock = clock or find_clock(given, column, config.time_unit, layout.form.time_unit)
            own = delays if role == "delay" else clock
            cells[role] = own.nanoseconds(cells[role]) if own else np.full(len(cells[role]), ABSENT)
        except ValueError as error:
            raise source.error(None, f"{column} {error}") from error
    return clock, delays


def _check(table: Table, config: TraceConfig) -> None:
    source, columns = table.source, table.layout.columns
    may_lack_times = table.has_turns and (table.delay_clock or "end" in columns)
    if not may_lack_times and len(untimed := np.flatnonzero(table.time_ns == ABSENT)):
        raise source.error(table.line[untimed[0]], f"{columns.get('time', 'a time')} is missing")
    if not table.clock:
        unused: dict[str, object] = {"time_format": config.time_format}
        if not table.delay_clock:
            unused = {"fraction": config.fraction < 1, "time_unit": config.time_unit} | unused
        if key := next((key for key, value in unused.items() if value), None):
            raise source.error(None, f"trace.{key} needs a time column; name it with trace.columns.time=NAME")
    if not table.output_tokens.any():
        raise source.error(None, "no request has any output tokens")
    # A turn may add nothing to its history, so it is checked once that is known.
    if not table.has_turns and len(
        empty := np.flatnonzero((table.input_tokens == 0) & (table.output_tokens > 0))
    ):
        reason = f"{columns['input_tokens']} is 0, but a prompt has at least one token"
        raise source.error(table.line[empty[0]], reason)
