"""A table's rows, checked and in common units."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cascade.config.schema import TraceConfig
from cascade.traces import limits
from cascade.traces.readers.cells import parse_cells
from cascade.traces.readers.clock import Clock, delay_clock, find_clock
from cascade.traces.readers.counts import complete_prompts
from cascade.traces.readers.layout import Layout, find_layout, is_header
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
    other_cells: dict[str, NDArray[Any]]  # by role, of the roles that few tables have; times are in ns
    delay_clock: Clock | None  # None without delays
    tenant_names: list[str]  # the first is "", as for classes
    notes: tuple[str, ...]
    has_unread_ids: bool = False

    def cells(self, role: str) -> NDArray[Any]:
        return self.other_cells[role] if role in self.other_cells else np.full(len(self.line), ABSENT)

    @property
    def has_turns(self) -> bool:
        return self.layout.reads_sessions and bool((self.session != ABSENT).any())


def read_table(source: Source, config: TraceConfig, needs_times: bool) -> Table:
    layout = _layout(source, config, needs_times)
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
    notes = (*source.notes, *_leave_out(cells), *complete_prompts(cells, layout, config.cached_tokens))
    inputs, outputs = cells.pop("input_tokens"), cells.pop("output_tokens")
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
        other_cells=cells,
        delay_clock=delays,
        tenant_names=list(tenant_numbers),
        notes=notes,
    )
    _check(table, config)
    return table


def _layout(source: Source, config: TraceConfig, needs_times: bool) -> Layout:
    if not source.columns:
        raise source.error(None, "it holds no requests")
    is_other_json = source.is_json and not source.form and not is_header(source.columns, config.columns)
    try:
        return find_layout(source, config, needs_times and not is_other_json)
    except ValueError as error:
        reason = f"valid JSON, but it holds no requests that are known: {error}" if is_other_json else error
        raise source.error(source.line, reason) from error


def _leave_out(cells: dict[str, NDArray[Any]]) -> Iterator[str]:
    """Take the output from a benchmark's rows that failed or only warmed the server up, so that they are skipped."""
    if "warmup" in cells:
        warmup, failed = cells.pop("warmup"), cells.pop("cancelled") | (cells["output_tokens"] == ABSENT)
        cells["output_tokens"][warmup | failed] = 0
        if (warmup | failed).any():
            yield f"{warmup.sum()} warm-up and {(failed & ~warmup).sum()} failed requests count as having no output"


def _in_nanoseconds(
    cells: dict[str, NDArray[Any]], source: Source, layout: Layout, config: TraceConfig, clock: Clock | None
) -> tuple[Clock | None, Clock | None]:
    """Convert the times and delays in `cells`, and return their clocks. Either is None where there are none."""
    delays, unit = None, config.time_unit or source.time_unit
    for role in [role for role in ("time", "end", "delay") if role in cells]:
        column, given = layout.columns[role], cells[role][cells[role][:, 0] != ABSENT]
        try:
            if role == "delay" and (len(given) or column in source.columns):
                delays = delay_clock(column, unit)
            elif role == "time" and len(given):
                clock = clock or find_clock(given, column, unit, layout.form)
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
    if "prefix_length" in columns and len(bare := np.flatnonzero(table.cells("prefix_length") == ABSENT)):
        raise source.error(table.line[bare[0]], f"{columns['prefix_length']} is missing")
    is_wrong = (table.input_tokens == ABSENT) | (table.input_tokens > limits.MAX_TOKENS)
    if len(wrong := np.flatnonzero(is_wrong & (table.output_tokens > 0))):
        too_long = f"and its other parts are over the limit of {limits.MAX_TOKENS:,} tokens"
        reason = "is missing" if table.input_tokens[wrong[0]] == ABSENT else too_long
        raise source.error(table.line[wrong[0]], f"{columns['input_tokens']} {reason}")
    # A turn may add nothing to its history, so it is checked once that is known.
    if not table.has_turns and len(
        empty := np.flatnonzero((table.input_tokens == 0) & (table.output_tokens > 0))
    ):
        reason = f"{columns['input_tokens']} is 0, but a prompt has at least one token"
        raise source.error(table.line[empty[0]], reason)
