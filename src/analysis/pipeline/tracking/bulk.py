"""Writes many runs into MLflow's tables at once.

MLflow's client commits several times for each run, which for a full pipeline's thousands takes many minutes.
Here they go in one transaction, so a run is also never left half written.
"""

import re
import shutil
import sqlite3
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from analysis.pipeline.tracking.database import artifact_uri, database
from cascade.config.schema import flatten


class Entry(NamedTuple):
    key: str  # equal for equal content
    name: str
    tags: dict[str, str]
    params: Mapping[str, Any]
    metrics: Mapping[str, Any]
    artifacts: list[Path]


def write_runs(
    results: Path, experiment_id: str, owner: Mapping[str, str], entries: Sequence[Entry]
) -> list[str]:
    """Make the entries the current runs of those that have the tags `owner`, and return their ids.

    One that is there already is not written again. Runs of an earlier config or code stay, with `current=false`.
    """
    with closing(sqlite3.connect(database(results))) as connection, connection:
        connection.execute("pragma cache_size = -200000")  # in kB, so that the indexes stay in memory
        logged, wanted = _logged(connection, experiment_id, owner), {entry.key for entry in entries}
        connection.executemany(
            "update tags set value = ? where key = 'current' and run_uuid = ?",
            [(str(key in wanted).lower(), run_id) for key, run_id in logged.items()],
        )
        for entry in entries:
            if entry.key not in logged:
                logged[entry.key] = _write(connection, results, experiment_id, owner, entry)
    return [logged[entry.key] for entry in entries]


def _logged(connection: sqlite3.Connection, experiment_id: str, owner: Mapping[str, str]) -> dict[str, str]:
    """Return the ids of the owner's runs by their keys."""
    has_tag = " and run_uuid in (select run_uuid from tags where key = ? and value = ?)"
    query = (
        "select value, run_uuid from runs join tags using (run_uuid) where key = 'key' and experiment_id = ? "
        "and status = 'FINISHED' and lifecycle_stage = 'active'" + has_tag * len(owner)
    )
    return dict(connection.execute(query, [experiment_id, *(each for tag in owner.items() for each in tag)]))


def _write(
    connection: sqlite3.Connection, results: Path, experiment_id: str, owner: Mapping[str, str], entry: Entry
) -> str:
    run_id, now_ms = uuid.uuid4().hex, int(1e3 * time.time())

    def insert(table: str, columns: str, rows: Sequence[tuple[object, ...]]) -> None:
        marks = "?, " * len(columns.split(","))
        query = f"insert into {table} ({columns}, run_uuid) values ({marks}?)"
        connection.executemany(query, [(*row, run_id) for row in rows])

    run = {
        "name": entry.name,
        "experiment_id": experiment_id,
        "artifact_uri": f"{artifact_uri(results)}/{run_id}/artifacts",
        "status": "FINISHED",
        "lifecycle_stage": "active",
        "source_type": "UNKNOWN",
        "user_id": "unknown",
        **dict.fromkeys(("start_time", "end_time"), now_ms),
        **dict.fromkeys(("source_name", "entry_point_name", "source_version"), ""),
    }
    insert("runs", ", ".join(run), [tuple(run.values())])
    tags = {**entry.tags, **owner, "key": entry.key, "current": "true", "mlflow.runName": entry.name}
    insert("tags", "key, value", list(_flat(tags).items()))
    insert("params", "key, value", [(key, str(value)) for key, value in _flat(entry.params).items()])
    numbers = [
        (key, float(value), now_ms, 0, False)
        for key, value in _flat(entry.metrics).items()
        if isinstance(value, int | float) and value == value
    ]
    for table in ("metrics", "latest_metrics"):
        insert(table, "key, value, timestamp, step, is_nan", numbers)
    for file in entry.artifacts:
        (folder := results / "_artifacts" / run_id / "artifacts").mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, folder / file.name)
    return run_id


def _flat(values: Mapping[str, Any]) -> dict[str, Any]:
    """Flatten nested values under dotted keys, in the characters that MLflow allows."""
    return {_allowed(key): value for key, value in flatten(values)}


@cache
def _allowed(key: str) -> str:
    return re.sub(r"[^\w.\- ]", "_", key.replace("+", "_up"))
