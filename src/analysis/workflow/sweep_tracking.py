"""Logs the runs of `cascade simulate --multirun` and `cascade.sweep` beside the pipeline's."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from analysis.pipeline.paths import RESULTS
from analysis.pipeline.tracking.bulk import Entry
from analysis.pipeline.tracking.database import database
from analysis.pipeline.tracking.log import log_runs
from cascade.files import digest
from cascade.sweeps.grid_runs import Sweep
from cascade.sweeps.run import Summary, run_folder
from cascade.sweeps.workers import Failure


def log_sweep(sweep: Sweep, outcomes: Sequence[Summary | Failure]) -> Path:
    """Log each run with the sweep's name as its tag `sweep`, and return the database."""
    entries = [_entry(sweep, number, outcome) for number, outcome in enumerate(outcomes)]
    RESULTS.mkdir(exist_ok=True)
    log_runs(RESULTS, {"sweep": str(sweep.settings.name), "kind": "sweep"}, entries)
    return database(RESULTS)


def _entry(sweep: Sweep, number: int, outcome: Summary | Failure) -> Entry:
    swept, config, folder = sweep.points[number].swept, sweep.configs[number], run_folder(sweep, number)
    name = f"#{number} {sweep.points[number].label}"
    params = swept if isinstance(config, Failure) else msgspec.to_builtins(config)
    if isinstance(outcome, Failure):
        return Entry(digest(name, params, outcome), name, {"error": outcome.reason}, params, {}, [])
    tags = {key: str(value) for key, value in outcome.items() if isinstance(value, str | bool)}
    metrics = {key: value for key, value in outcome.items() if key not in (*tags, "format_version")}
    files = [folder / "manifest.json", folder / "summary.json"] if folder else []
    return Entry(digest(name, params, outcome), name, tags, params, metrics, files)
