"""Logs a run's simulations to MLflow, each once."""

import re
import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run
from mlflow.exceptions import MlflowException

from analysis.pipeline.run_folder import RunFolder
from analysis.pipeline.tracking.database import EXPERIMENT, artifact_uri, database, follow_move, tracking_uri
from cascade.config.schema import flatten
from cascade.errors import InputError
from cascade.files import FORMAT_VERSION, atomic, digest, read_json, sha256, write_json

_TAGS = ("experiment", "point", "model", "trace", "policy", "synthetic", "source", "format_version")


class Entry(NamedTuple):
    key: str  # equal for equal content
    name: str
    tags: dict[str, str]
    params: Mapping[str, Any]
    metrics: Mapping[str, Any]
    artifacts: list[Path]


def log_simulations(run_folder: Path) -> None:
    _log_once(run_folder, "simulations", list(_simulations(RunFolder(run_folder))))


def log_overview(run_folder: Path, figures: Path) -> None:
    _log_once(run_folder, "overview", [_overview(RunFolder(run_folder), figures)])


def _log_once(run_folder: Path, kind: str, entries: list[Entry]) -> None:
    results, owner = run_folder.parent, {"run": run_folder.name, "kind": kind}
    with _sole_client(results) as client:
        experiment_id = _experiment_id(client, results)
        wanted, logged = {entry.key for entry in entries}, {}
        for earlier in list(_runs(client, experiment_id, owner)):
            key, run_id = earlier.data.tags["key"], earlier.info.run_id
            if earlier.info.status != "FINISHED":  # cut off half-way
                client.delete_run(run_id)
                continue
            logged[key] = run_id
            # Runs of an earlier config or code are kept, and can be filtered out.
            if earlier.data.tags["current"] != (current := str(key in wanted).lower()):
                client.set_tag(run_id, "current", current)
        for entry in entries:
            if entry.key not in logged:
                logged[entry.key] = _log(client, experiment_id, owner, entry)
    run_ids = {entry.name: logged[entry.key] for entry in entries}
    write_json(run_folder / f"tracked_{kind}.json", {"format_version": FORMAT_VERSION, "run_ids": run_ids})


@contextmanager
def _sole_client(results: Path) -> Iterator[MlflowClient]:
    path = database(results)
    try:
        with FileLock(f"{path}.lock"):
            if not path.exists():
                # MLflow makes its tables in many steps, and cannot go on from half of them.
                with atomic(path) as scratch:
                    MlflowClient(f"sqlite:///{scratch.resolve()}")
            # This also fails at once on a damaged file, which MLflow would retry for minutes.
            follow_move(results)
            yield MlflowClient(tracking_uri(results))
    except (MlflowException, sqlite3.Error) as error:
        reason = str(error).splitlines()[0]
        raise InputError(
            f"{path}: {reason}. If it is damaged, move it away, and a new one is made"
        ) from error


def _experiment_id(client: MlflowClient, results: Path) -> str:
    if known := client.get_experiment_by_name(EXPERIMENT):
        return str(known.experiment_id)
    opens_on_runs = {"mlflow.experimentKind": "custom_model_development"}
    return client.create_experiment(EXPERIMENT, artifact_uri(results), opens_on_runs)


def _simulations(run: RunFolder) -> Iterator[Entry]:
    for row in run.metrics.drop_duplicates("folder").to_dict("records"):
        folder = Path(row["folder"])
        manifest = read_json(folder / "manifest.json", dict[str, Any])
        summary = read_json(folder / "summary.json", dict[str, Any])
        tags = {key: str((summary | row)[key]) for key in _TAGS}
        variant = row["variant"] + ("" if pd.isna(row["value"]) else f"={row['value']:g}")
        labels = [tags[key] for key in ("policy", "model", "trace", "point")]
        yield Entry(
            key=folder.name,
            name=" ".join([*labels, variant]).strip(),
            tags=tags | {"variant": variant},
            params=manifest["config"],
            metrics={key: value for key, value in summary.items() if key not in _TAGS},
            artifacts=[folder / "manifest.json", folder / "summary.json"],
        )


def _overview(run: RunFolder, figures: Path) -> Entry:
    """The figures belong to the whole run, so they go with a run of their own."""
    files = [run.path / name for name in ("config.yaml", "metrics.csv", "capacity.csv", "report.html")]
    files += sorted(file for file in figures.iterdir() if file.suffix in (".png", ".md", ".json"))
    tags = {"experiment": "overview", "source": run.source}
    return Entry(
        digest([sha256(file) for file in files]), f"overview of {run.path.name}", tags, run.config, {}, files
    )


def _runs(client: MlflowClient, experiment_id: str, owner: dict[str, str]) -> Iterator[Run]:
    query, token = " and ".join(f"tags.{key} = '{value}'" for key, value in owner.items()), None
    while True:
        page = client.search_runs([experiment_id], query, page_token=token)
        yield from page
        if not (token := page.token):
            return


def _log(client: MlflowClient, experiment_id: str, owner: dict[str, str], entry: Entry) -> str:
    tags = entry.tags | owner | {"key": entry.key, "current": "true"}
    run_id: str = client.create_run(experiment_id, tags=tags, run_name=entry.name).info.run_id
    now_ms = int(1e3 * time.time())
    numbers = {key: value for key, value in _flat(entry.metrics).items() if isinstance(value, int | float)}
    client.log_batch(
        run_id,
        metrics=[Metric(key, float(value), now_ms, 0) for key, value in numbers.items()],
        params=[Param(key, str(value)) for key, value in _flat(entry.params).items()],
    )
    for file in entry.artifacts:
        client.log_artifact(run_id, str(file))
    client.set_terminated(run_id)
    return run_id


def _flat(values: Mapping[str, Any]) -> dict[str, Any]:
    """Flatten nested values under dotted keys, in the characters that MLflow allows."""
    return {re.sub(r"[^\w.\- ]", "_", key.replace("+", "_up")): value for key, value in flatten(values)}
