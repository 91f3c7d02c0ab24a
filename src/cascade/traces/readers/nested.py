"""JSON whose objects are not simply the rows: which layout it has, and the rows of those that are no tool's own."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any

from cascade.config.schema import TimeUnit
from cascade.traces.readers import results, spans, turns
from cascade.traces.readers.clock import split_unit
from cascade.traces.readers.formats import GUIDELLM, OPENTELEMETRY, TRACELAB, VLLM_BENCH, Format
from cascade.traces.readers.layout import columns_for
from cascade.traces.readers.records import Row, Unpack, each_object, flat, objects, rows_source
from cascade.traces.readers.source import Source

HasRequests = Callable[[Sequence[str]], bool]  # whether these columns are those of requests

_SESSION_LISTS = ("turns", turns.SUB_REQUESTS, TRACELAB.columns["time"])
_OF_A_FILE = ("block_tokens", "id_scope")  # the roles that metadata may state for all rows
_OF_A_SESSION = (*_OF_A_FILE, "session", "class", "tenant")


def unpacked(outer: Source, has_requests: HasRequests, reads_sessions: bool) -> Source:
    """`outer` is the file read as an object a row. It is returned unless the file has another layout."""
    records = outer.records() if outer.records else iter(())
    if not (head := list(islice(records, 2))):
        return outer
    opening = head[0][1]
    first, *others = (flat(record) for _, record in head)

    def source(unpack: Unpack, *, by_line: bool = False) -> Source:
        return rows_source(outer.path, chain(head, records), unpack, by_line=by_line and not outer.row_labels)

    if tool := _tool(opening, has_requests(outer.columns)):
        return replace(source(tool[0]), form=tool[1])
    if _column_lists(opening, has_requests):
        return source(partial(_by_column, has_requests))
    sessions = _sessions(outer.columns, has_requests) if reads_sessions else None
    if others and _is_metadata(first, others[0], has_requests):
        rows = source(partial(_after_metadata, sessions or each_object), by_line=True)
    elif sessions:
        rows = source(sessions, by_line=True)
    elif lists := _row_lists(first, bool(others), has_requests):
        if len(lists) > 1:
            raise outer.error(
                None, f"{' or '.join(lists[:9])} could hold its requests; save one of them alone"
            )
        rows = source(partial(_listed, lists[0], _OF_A_SESSION if others else _OF_A_FILE))
    else:
        return outer
    if sessions is turns.turns and not columns_for(rows.columns, "delay"):
        rows.columns.append("delay")  # so that a turn with no time follows the reply before it at once
    return replace(rows, time_unit=_time_unit(first))


def _tool(record: dict[str, Any], is_a_row: bool) -> tuple[Unpack, Format | None] | None:
    if results.lists_vllm_requests(record) or (results.is_vllm_result(record) and not is_a_row):
        return results.vllm_rows, VLLM_BENCH
    if is_a_row:
        return None
    if results.lists_guidellm_requests(record):
        return results.guidellm_rows, GUIDELLM
    if results.is_aiperf_summary(record):
        return results.aiperf_summary_rows, None
    return (spans.span_rows, OPENTELEMETRY) if spans.has_spans(record) else None


def _sessions(columns: list[str], has_requests: HasRequests) -> Unpack | None:
    # LLMServingSim's sessions may come after any number of single requests.
    if turns.SUB_REQUESTS in columns or {"input_toks", "arrival_time_ns"} <= set(columns):
        return turns.sub_requests
    if has_requests(columns):
        return None
    return (
        turns.turns if "turns" in columns else turns.rounds if TRACELAB.columns["time"] in columns else None
    )


def _column_lists(record: dict[str, Any], has_requests: HasRequests) -> dict[str, Any]:
    """Return the columns of a table that is stored by column, as pandas writes one."""
    columns = {
        name: value
        for name, value in record.items()
        if isinstance(value, list) or (isinstance(value, dict) and next(iter(value), "").isdigit())
    }
    return columns if has_requests(list(columns)) else {}


def _by_column(has_requests: HasRequests, records: Iterator[dict[str, Any]], _: list[str]) -> Iterator[Row]:
    for record in records:
        columns = {
            name: column if isinstance(column, dict) else dict(enumerate(column))
            for name, column in _column_lists(record, has_requests).items()
        }
        if not columns:
            raise ValueError("expected a list for each column, as in the first object")
        labels = max(columns.values(), key=len).keys()
        if uneven := [name for name, column in columns.items() if column.keys() != labels]:
            raise ValueError(f"{uneven[0]} has not one value for each of the {len(labels):,} requests")
        yield from ({name: column[label] for name, column in columns.items()} for label in labels)


def _is_metadata(first: Row, second: Row, has_requests: HasRequests) -> bool:
    """A request that failed may lack its lengths too, but it has most of its fields in common with the next."""

    def has_any(record: Row) -> bool:
        return has_requests(list(record)) or not record.keys().isdisjoint(_SESSION_LISTS)

    is_alike = 2 * len(first.keys() & second.keys()) > len(first)
    return has_any(second) and not (has_any(first) or is_alike or _row_lists(first, True, has_requests))


def _after_metadata(unpack: Unpack, records: Iterator[dict[str, Any]], notes: list[str]) -> Iterator[Row]:
    stated = _stated(flat(next(records)), _OF_A_FILE)
    notes.append("its first object is no request, and is taken as metadata")
    return (stated | row for row in unpack(records, notes))


def _row_lists(record: Row, has_others: bool, has_requests: HasRequests) -> list[str]:
    """Return the lists that could hold the rows. A lone object's own counts are then their totals."""
    is_a_row = has_requests(list(record))
    lists = {name: each[0] for name, each in record.items() if isinstance(each, list) and each}
    lists = {name: row for name, row in lists.items() if isinstance(row, dict)}
    known = [name for name, row in lists.items() if has_requests(list(flat(row)))]
    if has_others:
        return [] if is_a_row else known
    return known or ([] if is_a_row or len(lists) > 1 else list(lists))  # so that the error shows its columns


def _listed(
    name: str, roles: Sequence[str], records: Iterator[dict[str, Any]], notes: list[str]
) -> Iterator[Row]:
    notes.append(f"its rows are the list {name}")
    for record in map(flat, records):
        stated = _stated(record, roles)
        yield from (stated | flat(row) for row in objects(record.get(name), name))


def _stated(metadata: Row, roles: Sequence[str]) -> Row:
    """Return the fields of these roles, however deep they lie."""
    fields = {name.rpartition(".")[2]: value for name, value in metadata.items()}
    return {name: fields[name] for role in roles for name in columns_for(list(fields), role)}


def _time_unit(metadata: Row) -> TimeUnit | None:
    units = (value for name, value in metadata.items() if name.endswith(("time_unit", "timestamp_unit")))
    return split_unit(f"time {next(units, '')}")[1]
