"""Find the results in a file or a folder, and give each to its tool's reader."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from cascade.config.schema import DecimalMark
from cascade.errors import InputError
from cascade.traces import limits
from cascade.traces.readers.documents import OPENS_AN_ARRAY, check_objects, json_objects
from cascade.traces.readers.results import (
    is_aiperf_request,
    is_aiperf_summary,
    is_guidellm_report,
    is_vllm_result,
)
from cascade.traces.readers.source import RowError
from cascade.traces.readers.stream import TextFile, content
from profiling.benchmarks import aiperf, guidellm, replay, table, vllm_bench
from profiling.benchmarks.run import UNKNOWN, PassedOver, Run, Workload

_SUFFIXES = (".json", ".jsonl", ".csv", ".tsv")  # of the files that are opened in a folder


@dataclass
class Results:
    runs: list[Run] = field(default_factory=list)
    passed_over: dict[str, str] = field(default_factory=dict)  # why, by the name of the file or the run


def read_results(path: Path, workload: Workload, decimal_mark: DecimalMark | None = None) -> Results:
    """Read a result, or all in a folder and its subfolders. Raises an InputError if none gives a point."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if path.name in replay.FILES and replay.is_result(path.parent):
        path = path.parent
    is_one = not path.is_dir() or replay.is_result(path)
    reader = _Reader(workload, decimal_mark)
    for each in [path] if is_one else _entries(path):
        name = each.resolve().name if is_one else str(each.relative_to(path))
        with reader.attempt(name):
            reader.read(name, each, in_folder=not is_one)
    if not reader.results.runs:
        reasons = "".join(f"\n  {name}: {reason}" for name, reason in reader.results.passed_over.items())
        raise InputError(f"{path} gives no point to calibrate on{':' if reasons else ''}{reasons}")
    return reader.results


def _entries(folder: Path) -> Iterator[Path]:
    """The files below a folder, with c2 before c10. A result of Cascade's is one entry."""

    def by_number(path: Path) -> list[str]:
        return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", path.name)]

    for path in sorted(folder.iterdir(), key=by_number):
        is_loop = path.is_symlink() and folder.resolve().is_relative_to(path.resolve())
        if path.is_dir() and not (replay.is_result(path) or path.name.startswith(".") or is_loop):
            yield from _entries(path)
        else:
            yield path


@dataclass
class _Reader:
    workload: Workload
    decimal_mark: DecimalMark | None
    results: Results = field(default_factory=Results)

    @contextmanager
    def attempt(self, name: str) -> Iterator[None]:
        """Go on past a file or a run that gives no point, and keep the reason."""
        try:
            yield
        except PassedOver as error:
            self.results.passed_over[name] = str(error)
        except msgspec.ValidationError as error:
            self.results.passed_over[name] = f"it is not laid out as its tool writes it: {error}"

    def read(self, name: str, path: Path, in_folder: bool) -> None:
        if replay.is_result(path):
            self.results.runs.append(replay.read(name, path, self.workload))
        elif in_folder and not (path.is_file() and path.name.lower().removesuffix(".gz").endswith(_SUFFIXES)):
            raise PassedOver(UNKNOWN)
        elif (records := _json_objects(path)) is None:
            self.results.runs += table.read(name, path, self.workload, self.decimal_mark)
        elif records and is_aiperf_request(records[0]):
            self._aiperf(name, path, records)
        elif len(records) == 1 and is_aiperf_summary(records[0]):
            if path.parent.parent.name == "phases":
                raise PassedOver("it is one phase of an AIPerf run, whose own result is two folders up")
            requests = _beside(path, aiperf.SUMMARY_ENDING, aiperf.REQUESTS_ENDING)
            if not (requests and (rows := _json_objects(requests))):
                self.results.runs.append(aiperf.read_summary(name, records[0], self.workload))
            elif not in_folder:  # where the requests' own turn comes
                self._aiperf(name, requests, rows)
        elif len(records) == 1 and is_guidellm_report(report := records[0]):
            self._each(name, report["benchmarks"], partial(guidellm.read, report))
        elif records and all(map(is_vllm_result, records)):
            self._each(name, records, vllm_bench.read)
        else:
            raise PassedOver(UNKNOWN)

    def _aiperf(self, name: str, path: Path, rows: list[dict[str, Any]]) -> None:
        summary = _beside(path, aiperf.REQUESTS_ENDING, aiperf.SUMMARY_ENDING)
        records = (summary and _json_objects(summary)) or [{}]
        self.results.runs.append(aiperf.read_requests(name, rows, records[0], self.workload))

    def _each(self, name: str, records: list[Any], read: Callable[[str, Any, Workload], Run]) -> None:
        for number, record in enumerate(records, 1):
            run_name = f"{name}#{number}" if len(records) > 1 else name
            with self.attempt(run_name):
                self.results.runs.append(read(run_name, record, self.workload))


def _beside(path: Path, ending: str, other_ending: str) -> Path | None:
    other = path.with_name(path.name.removesuffix(ending) + other_ending)
    return other if path.name.endswith(ending) and other.is_file() else None


def _json_objects(path: Path) -> list[dict[str, Any]] | None:
    """The objects of a JSON file, whether it has one, a list of them or one after another. None for other text."""
    file = TextFile(path, max_line_chars=limits.MAX_BYTES)  # tools write a whole result on one line
    with file.cursor() as cursor:
        line, text = next(content(cursor.lines()), (1, ""))
    if not text:
        raise PassedOver("it is empty")
    if not (text.lstrip().startswith("{") or OPENS_AN_ARRAY.match(text)):
        return None
    check_objects(file)
    try:
        return [record for _, record in json_objects(file, line, float)]
    except RowError as error:
        raise PassedOver(f"it is not whole JSON objects: {error}") from error
