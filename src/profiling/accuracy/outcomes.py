"""A model's measurement on disk: a folder of outcomes.csv, manifest.json and perhaps profile.json."""

import csv
import io
from pathlib import Path
from typing import NamedTuple

import msgspec

from cascade.config import Count, Positive
from cascade.errors import InputError
from cascade.files import FORMAT_VERSION, read_json, write_json, write_text
from profiling.accuracy.lookups import Query, Workload

MANIFEST_FILE, OUTCOMES_FILE, PROFILE_FILE = "manifest.json", "outcomes.csv", "profile.json"


class Outcome(Query, frozen=True):
    """A query, and how one model answered it with nothing else to do."""

    input_tokens: Count
    output_tokens: Count
    ttft_s: Positive
    latency_s: Positive
    correct: bool
    answer: str

    def query(self) -> Query:
        return Query(*(getattr(self, name) for name in Query.__struct_fields__))


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    model: str
    source: str  # what answered, short enough for a figure's caption
    date: str
    workload: Workload


class Measurement(NamedTuple):
    folder: Path
    manifest: Manifest
    outcomes: dict[Query, Outcome]


def write_measurement(folder: Path, manifest: Manifest, outcomes: list[Outcome]) -> None:
    rows = io.StringIO()
    writer = csv.writer(rows, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([Outcome.__struct_fields__, *map(msgspec.structs.astuple, outcomes)])
    write_text(folder / OUTCOMES_FILE, rows.getvalue())
    write_json(folder / MANIFEST_FILE, manifest)


def read_measurement(folder: Path) -> Measurement:
    manifest, path = read_json(folder / MANIFEST_FILE, Manifest), folder / OUTCOMES_FILE
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            outcomes = msgspec.convert(list(csv.DictReader(file)), list[Outcome], strict=False)
    except (OSError, ValueError, csv.Error) as error:
        raise InputError(f"{path}: {error}") from error
    return Measurement(folder, manifest, {outcome.query(): outcome for outcome in outcomes})
