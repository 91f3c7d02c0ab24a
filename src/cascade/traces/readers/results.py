"""Benchmarks' results: how each tool's is told, and the requests that it lists. `cascade calibrate` reads them too."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from operator import getitem
from typing import Any

from cascade.traces.readers.formats import AIPERF_EXPORT, VLLM_BENCH
from cascade.traces.readers.records import Row, flat, objects

_VLLM_LENGTHS = tuple(VLLM_BENCH.columns[role] for role in VLLM_BENCH.required)


def at(record: Any, *paths: str) -> Any:
    """The first value that is set at one of these paths into JSON, such as "models.0.name", or else None.

    A tool's settings lie in other places from release to release.
    """
    for path in paths:
        keys = [int(key) if key.isdigit() else key for key in path.split(".")]
        with suppress(LookupError, TypeError):
            if value := reduce(getitem, keys, record):
                return value
    return None


def is_vllm_result(record: dict[str, Any]) -> bool:
    return {"completed", "total_input_tokens", "total_output_tokens"} <= record.keys()


def lists_vllm_requests(record: dict[str, Any]) -> bool:
    return all(isinstance(record.get(name), list) for name in _VLLM_LENGTHS)


def is_aiperf_summary(record: dict[str, Any]) -> bool:
    return "input_config" in record and ("request_count" in record or "error_request_count" in record)


def is_aiperf_request(record: dict[str, Any]) -> bool:
    return "metrics" in record and at(record, AIPERF_EXPORT.columns["time"]) is not None


def is_guidellm_report(record: dict[str, Any]) -> bool:
    return at(record, "benchmarks.0.config.strategy", "benchmarks.0.args.strategy") is not None


def lists_guidellm_requests(record: dict[str, Any]) -> bool:
    return is_guidellm_report(record) or at(record, "benchmarks.0.requests.successful") is not None


def guidellm_totals(benchmark: dict[str, Any]) -> Any:
    """Return how many requests ended in each way. The benchmark may list only a sample of them."""
    return at(benchmark, "metrics.request_totals", "request_totals")


def vllm_rows(records: Iterator[dict[str, Any]], notes: list[str]) -> Iterator[Row]:
    """A failed request has no output tokens. Older releases save no times."""
    number = 0
    for number, record in enumerate(records, 1):
        if not lists_vllm_requests(record):
            raise ValueError(
                "this result of vllm bench serve holds no requests, only their totals; "
                "run it with --save-detailed, or give it to `cascade calibrate`"
            )
        columns = {name: record[name] for name in _VLLM_LENGTHS}
        if "start_times" in record:
            columns["start_time_s"] = record["start_times"]
        if not all(
            isinstance(each, list) and len(each) == len(record["input_lens"]) for each in columns.values()
        ):
            raise ValueError("its lists of lengths and times differ in length")
        for cells in zip(*columns.values(), strict=True):
            yield dict(zip(columns, cells, strict=True), benchmark=number)
    notes += _several(number)


def guidellm_rows(records: Iterator[dict[str, Any]], notes: list[str]) -> Iterator[Row]:
    """Only a request that succeeded has the server's counts."""
    counts = Counter[str]()
    for benchmark in (each for record in records for each in objects(record.get("benchmarks"), "benchmarks")):
        listed = objects(at(benchmark, "requests.successful") or [], "requests.successful")
        counts.update(benchmarks=1, listed=len(listed))
        for fate in ("successful", "errored", "incomplete"):
            total = at(guidellm_totals(benchmark), fate)
            counts[fate] += total if isinstance(total, int) else 0
        for row in map(flat, listed):
            old_start = row.pop("start_time", None)  # its name up to release 0.3
            start = row.get("request_start_time", old_start)
            kept = {name: value for name, value in row.items() if "." not in name}  # the rest are their parts
            yield kept | {"start_time_s": start, "benchmark": counts["benchmarks"]}
    if not counts["listed"]:
        raise ValueError(
            "this report of GuideLLM holds no requests: none succeeded, or it was told to keep no sample of them"
        )
    notes += _several(counts["benchmarks"])
    if counts["listed"] < counts["successful"]:
        notes.append(
            f"it lists only {counts['listed']} of its {counts['successful']} successful requests, "
            "so the rate is too low; load.rate_rps or load.concurrency sets another"
        )
    if unfinished := counts["errored"] + counts["incomplete"]:
        notes.append(f"{unfinished} requests failed or were cut off, and are left out")


def aiperf_summary_rows(records: Iterator[dict[str, Any]], _notes: list[str]) -> Iterator[Row]:
    next(records)
    raise ValueError("this summary of AIPerf holds no requests; they are in its profile_export.jsonl")


def _several(benchmarks: int) -> list[str]:
    note = (
        f"its {benchmarks} benchmarks are read as one trace; trace.columns.class=benchmark tells them apart"
    )
    return [note] if benchmarks > 1 else []
