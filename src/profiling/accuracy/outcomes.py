"""A model's measurement on disk: a folder of outcomes.csv, manifest.json and perhaps profile.json."""

import csv
import io
from pathlib import Path
from typing import NamedTuple

import msgspec

from cascade.config.schema import Count, Positive
from cascade.errors import InputError
from cascade.files import FORMAT_VERSION, read_json, write_json, write_text
from profiling.accuracy.lookups import Query, Split, Workload
from profiling.profile import read_profile

MANIFEST_FILE, OUTCOMES_FILE, PROFILE_FILE = "manifest.json", "outcomes.csv", "profile.json"


class Outcome(Query, frozen=True):
    """A query, and how one model answered it. Only a timed one had the server to itself."""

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
    date: str  # of the last outcome
    workload: Workload


class Measurement(NamedTuple):
    folder: Path
    manifest: Manifest
    outcomes: dict[Query, Outcome]

    def of(self, split: Split) -> list[Outcome]:
        return [outcome for outcome in self.outcomes.values() if outcome.split == split]

    def source(self) -> str:
        profile = self.folder / PROFILE_FILE
        if profile.exists():
            return read_profile(str(profile)).provenance.source
        return "measured on an OpenAI-compatible endpoint"


def write_measurement(measurement: Measurement) -> None:
    rows = io.StringIO()
    writer = csv.writer(rows, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows(
        [Outcome.__struct_fields__, *map(msgspec.structs.astuple, measurement.outcomes.values())]
    )
    write_text(measurement.folder / OUTCOMES_FILE, rows.getvalue())
    write_json(measurement.folder / MANIFEST_FILE, measurement.manifest)


def read_measurement(folder: Path) -> Measurement:
    manifest, path = read_json(folder / MANIFEST_FILE, Manifest), folder / OUTCOMES_FILE
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            outcomes = msgspec.convert(list(csv.DictReader(file)), list[Outcome], strict=False)
    except (OSError, ValueError, csv.Error) as error:
        raise InputError(f"{path}: {error}") from error
    return Measurement(folder, manifest, {outcome.query(): outcome for outcome in outcomes})


def read_measurements(folder: Path) -> dict[str, Measurement]:
    """Read each model's subfolder, and keep only the queries that every model has answered."""
    found = [read_measurement(path.parent) for path in sorted(folder.glob(f"*/{OUTCOMES_FILE}"))]
    if not found:
        raise InputError(f"{folder} has no MODEL/{OUTCOMES_FILE}; `snakemake measure` writes them")
    shared = [query for query in found[0].outcomes if all(query in each.outcomes for each in found)]
    shared.sort(key=lambda query: (query.length_tokens, *msgspec.structs.astuple(query)))
    return {
        each.manifest.model: each._replace(outcomes={query: each.outcomes[query] for query in shared})
        for each in found
    }
