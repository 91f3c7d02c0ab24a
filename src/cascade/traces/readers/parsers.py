"""How the cells of each role are parsed."""

from functools import partial

import pyarrow as pa

from cascade.config.schema import TraceConfig
from cascade.traces.readers import arrow, casts, values
from cascade.traces.readers.arrow import Cells
from cascade.traces.readers.cells import Parser
from cascade.traces.readers.clock import DATE_TIMES, DURATIONS, Clock
from cascade.traces.readers.formats import CACHE_NAMES
from cascade.traces.readers.source import Source
from cascade.traces.readers.values import ABSENT

_NO_TIME = (ABSENT, 0)
_EVIDENT_ROWS = 100


def evident_clock(times: Cells | None, config: TraceConfig) -> Clock | None:
    """Tell date-times and durations by the first time. Returns None for numbers, whose unit is found later."""
    if config.time_format:
        return DATE_TIMES
    if isinstance(times, pa.Array) and pa.types.is_duration(times.type):
        return DURATIONS
    if isinstance(times, pa.Array) and arrow.is_text(times.type):
        times = times[:_EVIDENT_ROWS].to_pylist()
    first = (
        next((time for time in times if time not in (None, "")), None) if isinstance(times, list) else None
    )
    return DATE_TIMES if values.is_date_time(first) else None


def time_parser(clock: Clock, config: TraceConfig) -> Parser:
    if clock is DURATIONS:
        return Parser(values.duration_ticks, casts.duration_ticks, empty=_NO_TIME)
    parse = partial(values.date_time_ticks, time_format=config.time_format)
    return Parser(parse, None if config.time_format else casts.date_time_ticks, empty=_NO_TIME)


def role_parsers(
    source: Source, config: TraceConfig, class_numbers: dict[str, int], tenant_numbers: dict[str, int]
) -> dict[str, Parser]:
    """Return each role's parser. Those of classes and tenants number the names as they meet them."""
    time_marks, count_marks = values.marks("trace.decimal_mark", config.decimal_mark, source.semicolons)
    count = Parser(partial(values.count, marks=count_marks), casts.count, empty=ABSENT)
    other_count = count._replace(parse=partial(values.count_or_blank, marks=count_marks))
    session = Parser(values.session, casts.integer, empty=ABSENT)
    ids = Parser(values.packed_ids, casts.packed_ids, object, empty=b"")
    time = Parser(
        partial(values.number_ticks, marks=time_marks),
        partial(casts.number_ticks, marks=time_marks),
        empty=_NO_TIME,
    )
    return {
        "time": time,
        "end": time,
        "delay": Parser(partial(values.delay_ticks, marks=time_marks), time.cast, empty=_NO_TIME),
        "round": count,
        "prefix_tokens": count,
        "input_tokens": count,
        "output_tokens": count,
        "block_tokens": count,
        **dict.fromkeys(("prefix_length", "server_tokens", "reset", *CACHE_NAMES), other_count),
        "prefix_group": session,
        "prefix_ids": ids,
        "reply_ids": ids,
        "warmup": Parser(lambda phase: str(phase).lower() == "warmup", dtype=bool, empty=False),
        "cancelled": Parser(lambda flag: str(flag).lower() in ("true", "1"), dtype=bool, empty=False),
        "id_scope": Parser(values.is_local, dtype=bool, empty=False),
        "class": _name_parser(class_numbers),
        "tenant": _name_parser(tenant_numbers),
        "session": session,
        "parent": session,
        "kind": Parser(lambda kind: kind == "synthetic", dtype=bool, empty=False),
    }


def _name_parser(numbers: dict[str, int]) -> Parser:
    return Parser(lambda name: numbers.setdefault(values.class_name(name), len(numbers)), empty=0)
