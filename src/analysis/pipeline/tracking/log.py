"""Logs a run to MLflow: a run for each row of metrics.csv and of capacity.csv, and one for its figures."""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from analysis.pipeline.run_folder import RunFolder, read_table, relative_goodput, where
from analysis.pipeline.tracking.bulk import Entry, write_runs
from analysis.pipeline.tracking.database import EXPERIMENT, artifact_uri, database, follow_move, tracking_uri
from cascade.errors import InputError
from cascade.files import FORMAT_VERSION, atomic, digest, read_json, sha256, write_json

_TAGS = ("experiment", "point", "model", "trace", "policy", "seed", "synthetic", "shrunk", "source")


def log_simulations(run_folder: Path) -> None:
    entries = list(_entries(run_folder))
    run_ids = log_runs(run_folder.parent, {"run": run_folder.name, "kind": "simulations"}, entries)
    _mark(run_folder / "tracked_simulations.json", run_ids)


def log_experiment(folder: Path, *figures: Path) -> None:
    """Log one experiment from RUN/experiments/NAME. Its rows become the runs that `log_simulations` would make."""
    run_folder, entries = folder.parent.parent, list(_entries(folder))
    results, owner = run_folder.parent, {"run": run_folder.name, "experiment": folder.name}
    files = [*(folder / name for name in ("metrics.csv", "capacity.csv", "section.html")), *figures]
    key, name = digest([sha256(file) for file in files]), f"overview of {folder.name} in {run_folder.name}"
    run_ids = log_runs(results, owner | {"kind": "simulations"}, entries)
    run_ids |= log_runs(results, owner | {"kind": "section"}, [Entry(key, name, {}, {}, {}, files)])
    _mark(folder / "tracked_simulations.json", run_ids)


def log_overview(run_folder: Path, figures: Path) -> None:
    entries = [_overview(RunFolder(run_folder), figures)]
    run_ids = log_runs(run_folder.parent, {"run": run_folder.name, "kind": "overview"}, entries)
    _mark(run_folder / "tracked_overview.json", run_ids)


def log_runs(results: Path, owner: Mapping[str, str], entries: Sequence[Entry]) -> dict[str, str]:
    """Log the entries into `results`/mlflow.db, as `write_runs` does, and return their ids by name."""
    with _sole_client(results) as client:
        run_ids = write_runs(results, _experiment_id(client, results), owner, entries)
    return {entry.name: run_id for entry, run_id in zip(entries, run_ids, strict=True)}


def _mark(path: Path, run_ids: dict[str, str]) -> None:
    write_json(path, {"format_version": FORMAT_VERSION, "run_ids": run_ids})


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


def _entries(folder: Path) -> Iterator[Entry]:
    """A simulation that two experiments share is a run in each, so that either's tag finds all of its runs."""
    for row in read_table(folder / "metrics.csv").to_dict("records"):
        stored = Path(row["folder"])
        files = [stored / "manifest.json", stored / "summary.json"]
        manifest, summary = (read_json(file, dict[str, Any]) for file in files)
        metrics = {key: value for key, value in summary.items() if key not in (*_TAGS, "format_version")}
        ratio = {"goodput_ratio": row.get("goodput_ratio")}
        yield _entry(row, manifest["config"], stored.name, metrics | ratio, files)
    for row in read_table(folder / "capacity.csv").to_dict("records"):
        metrics = {
            "capacity_qps": row["qps"],
            "capacity_speedup": row["speedup"],
            "instances": row["instances"],
        }
        metrics["capacity_ratio"] = row.get("capacity_ratio")
        yield _entry(row, _swept(row), row.get("folder"), metrics, [])


def _entry(
    row: Mapping[Any, Any],
    params: Mapping[str, Any],
    stored: object,
    metrics: dict[str, Any],
    files: list[Path],
) -> Entry:
    tags = {key: str(row[key]) for key in (*_TAGS, "rule") if key in row} | {
        "format_version": str(FORMAT_VERSION)
    }
    tags["variant"] = row["variant"] + (f"={row['setting']}" if row["setting"] else "")
    labels = [tags.get(key, "") for key in ("policy", "model", "trace", "point", "variant", "rule")]
    swept = [f"{key}={value}" for key, value in _swept(row).items()]
    name = " ".join(
        filter(None, [*labels, *swept, f"({tags.get('experiment', 'capacity')}, seed {row['seed']})"])
    )
    return Entry(digest(name, stored, tags, metrics), name, tags, params, metrics, files)


def _swept(row: Mapping[Any, Any]) -> dict[str, str]:
    """Return the keys that the row's experiment sweeps, other than those that are tags."""
    values = {key: row[key] for key in row["swept"].split() if key not in _TAGS}
    return {key: f"{value:.9g}" if isinstance(value, float) else str(value) for key, value in values.items()}


def _overview(run: RunFolder, figures: Path) -> Entry:
    """The figures and the headline belong to the whole run, so they go with a run of their own."""
    files = [run.path / name for name in ("config.yaml", "metrics.csv", "capacity.csv", "report.html")]
    files += sorted(file for file in figures.iterdir() if file.suffix in (".png", ".md", ".json"))
    rows = relative_goodput(run.focus(point="paper", seed=run.seeds), ["model", "seed"])
    ratios = rows.groupby(["model", "policy"]).goodput_ratio.mean()
    capacities = where(run.capacities, trace=run.trace).groupby(["rule", "model", "policy"]).qps.mean()
    metrics = {
        ".".join([name, *labels]): value  # type: ignore[misc]
        for name, values in (("goodput_ratio", ratios), ("capacity_qps", capacities))
        for labels, value in values.items()
    }
    key, tags = digest([sha256(file) for file in files]), {"experiment": "overview", "source": run.source}
    return Entry(key, f"overview of {run.path.name}", tags, run.config, metrics, files)
