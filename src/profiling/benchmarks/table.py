"""A CSV file of points, a row each, whose columns are named like the keys of `cascade simulate`."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec

from cascade.config.schema import Count, DecimalMark, Fraction, Positive
from cascade.traces import names
from cascade.traces.readers import arrow, values
from cascade.traces.readers.source import Source
from cascade.traces.readers.text import text_source
from profiling.benchmarks.run import (
    UNKNOWN,
    Lengths,
    PassedOver,
    Run,
    Workload,
    from_totals,
    load_of,
    seconds,
)

_REQUESTS_A_CLIENT = 10
_REQUESTS = 1000  # as `vllm bench serve` sends
Tokens = Annotated[float, msgspec.Meta(ge=1, le=10**8)]  # a mean need not be whole
Unbounded = Annotated[float, msgspec.Meta(gt=0)]


class _Row(msgspec.Struct):
    input_tokens: Tokens
    output_tokens: Tokens
    concurrency: Count | None = None
    rate_rps: Unbounded | None = None
    burstiness: Unbounded | None = None
    requests: Count | None = None
    length_range: Fraction | None = None
    shared_prefix_tokens: Annotated[int, msgspec.Meta(ge=0)] | None = None
    prefix_groups: Count | None = None
    ttft_mean_ms: Positive | None = None
    tpot_mean_ms: Positive | None = None
    ttft_mean_s: Positive | None = None
    tpot_mean_s: Positive | None = None
    name: str | None = None
    model: str | None = None


_TEXTS = ("name", "model")
_COUNTS = (
    "input_tokens",
    "output_tokens",
    "concurrency",
    "requests",
    "shared_prefix_tokens",
    "prefix_groups",
)
_MEANS = ("ttft_mean_ms", "tpot_mean_ms", "ttft_mean_s", "tpot_mean_s")
_VLLM_NAMES = {
    "max_concurrency": "concurrency",
    "request_rate": "rate_rps",
    "num_prompts": "requests",
    "mean_ttft_ms": "ttft_mean_ms",
    "mean_tpot_ms": "tpot_mean_ms",
}
_FIELDS = {names.key(name): _VLLM_NAMES.get(name, name) for name in (*_Row.__struct_fields__, *_VLLM_NAMES)}
_BLANKS = ("", "-", "nan", "null", "none", "na", "n/a", "#n/a")


def read(name: str, path: Path, workload: Workload, decimal_mark: DecimalMark | None) -> Iterator[Run]:
    source = text_source(path, lambda cells: sum(names.key(cell) in _FIELDS for cell in cells) >= 2)
    columns = _columns(source)
    unknown = [column for column in source.columns if column and column not in columns.values()]
    notes = [f"these columns are not read: {', '.join(unknown)}"] if unknown else []
    marks = values.marks("trace.decimal_mark", decimal_mark, source.semicolons)
    rows = list(_rows(source, columns))
    if not rows:
        raise PassedOver("it has no rows")
    for line, cells in rows:
        try:
            row = _row(cells, marks)
            if (row.name or "").lower() in ("total", "sum", "average", "mean"):
                raise ValueError(f"the row {row.name} is no point; take it out")
            yield _run(row.name or f"{name}:{line}", row, workload, notes)
        except (ValueError, PassedOver) as error:
            raise source.error(line, error) from error


def _columns(source: Source) -> dict[str, str]:
    """The file's name for each field that it has."""
    columns: dict[str, str] = {}
    for column in source.columns:
        if field := _FIELDS.get(names.key(column)):
            if field in columns:
                raise source.error(source.line, f"{columns[field]} and {column} are both {field}")
            columns[field] = column
    needs = (("input_tokens",), ("output_tokens",), ("concurrency", "rate_rps"), _MEANS)
    if not columns:
        raise PassedOver(UNKNOWN)
    if missing := [" or ".join(fields) for fields in needs if columns.keys().isdisjoint(fields)]:
        raise PassedOver(f"a CSV file of points needs a column for {', and for '.join(missing)}")
    return columns


def _rows(source: Source, columns: Mapping[str, str]) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield each row's line, and its cells that are not blank."""
    for batch in source.batches(list(columns.values())):
        distinct = [arrow.distinct(column) for column in batch.columns if column is not None]
        for row, line in enumerate(batch.lines):
            cells = (str(texts[index[row]]).strip() for texts, index in distinct)
            yield (
                line,
                {
                    field: cell
                    for field, cell in zip(columns, cells, strict=True)
                    if cell.lower() not in _BLANKS
                },
            )


def _row(cells: Mapping[str, str], marks: tuple[values.Marks, values.Marks]) -> _Row:
    fields: dict[str, Any] = {}
    for field, cell in cells.items():
        try:
            fields[field] = cell if field in _TEXTS else _number(cell, marks[field in _COUNTS])
        except ValueError as error:
            raise ValueError(f"{field} {cell[:40]!r} {error}") from error
    try:
        return msgspec.convert(fields, _Row, strict=False)
    except msgspec.ValidationError as error:
        reason, _, field = str(error).partition(" - at `$.")
        raise ValueError(f"bad value for {field.rstrip('`')}: {reason}" if field else reason) from error


def _number(cell: str, marks: values.Marks) -> float:
    return math.inf if cell.lower() in ("inf", "infinity", "∞") else float(values.nonnegative(cell, marks))


def _run(name: str, row: _Row, workload: Workload, notes: list[str]) -> Run:
    if not (row.concurrency or row.rate_rps):
        raise ValueError("the row has no concurrency and no rate_rps")
    if (row.ttft_mean_s and row.ttft_mean_ms) or (row.tpot_mean_s and row.tpot_mean_ms):
        raise ValueError("the row gives a mean both in seconds and in milliseconds")
    load = load_of(row.concurrency, row.rate_rps, row.burstiness)
    if not row.requests:
        what = f"{_REQUESTS_A_CLIENT} a client" if load.ignores_times else f"{_REQUESTS:,}"
        notes = [*notes, f"the number of requests is not given, and is taken as {what}"]
    requests = row.requests or (
        _REQUESTS_A_CLIENT * (row.concurrency or 0) if load.ignores_times else _REQUESTS
    )
    given = {key: value for key in Workload._fields if (value := getattr(row, key, None)) is not None}
    workload = workload._replace(**given)
    # As in `trace=synthetic`, the stated lengths are the longest.
    inputs, outputs = (
        Lengths(max(each * (1 + workload.length_range) / 2, 1))
        for each in (row.input_tokens, row.output_tokens)
    )
    means_s = (row.ttft_mean_s or seconds(row.ttft_mean_ms), row.tpot_mean_s or seconds(row.tpot_mean_ms))
    return Run(from_totals(name, requests, (inputs, outputs), load, means_s, workload), row.model, notes)
