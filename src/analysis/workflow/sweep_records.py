"""What a sweep leaves behind: its table, word of its failures, and its runs in MLflow."""

import logging
from collections.abc import Sequence
from importlib.util import find_spec

import pandas as pd

from cascade.errors import InputError
from cascade.results.csvs import write_csv
from cascade.sweeps.grid_runs import Sweep
from cascade.sweeps.run import Summary
from cascade.sweeps.table import FILE_NAME, sweep_table
from cascade.sweeps.workers import Failure

log = logging.getLogger("cascade")


def check_tracking(sweep: Sweep) -> None:
    """Call this before the runs, so that a missing MLflow fails early."""
    if sweep.settings.mlflow and not find_spec("mlflow"):
        raise InputError("sweep.mlflow needs MLflow: install this package again, with its [pipeline] extra")


def record_sweep(sweep: Sweep, outcomes: Sequence[Summary | Failure]) -> pd.DataFrame:
    table = sweep_table(sweep, outcomes)
    if sweep.out:
        write_csv(sweep.out / FILE_NAME, table)
    for number, (point, outcome) in enumerate(zip(sweep.points, outcomes, strict=True)):
        if isinstance(outcome, Failure):
            log.warning("Run %d (%s) failed: %s", number, point.label, outcome.reason)
    if sweep.settings.mlflow:
        from analysis.workflow.sweep_tracking import log_sweep  # MLflow is optional, and slow to import

        table.attrs["sweep"] = name = str(sweep.settings.name)
        log.info("Logged to %s, with tags.sweep = '%s'", log_sweep(sweep, outcomes), name)
    return table
