"""Running the pipeline, and comparing what two runs made."""

import sys
from pathlib import Path

from cascade.files import sha256

ROOT = Path(__file__).parents[2]
# They hold CPU timings, or MLflow's random ids.
_VARYING = ("manifest.json", "tracked_simulations.json", "tracked_overview.json")


def command(*flags, target="all", run="smoke", hydra=""):
    start = [sys.executable, "-m", "snakemake", f"--snakefile={ROOT / 'Snakefile'}", target, *flags]
    return [*start, "--config", f"run={run}", f"hydra=experiment=smoke {hydra}"]


def products(folder, run="smoke"):
    """The checksum of each file of the run and of the store, by its path."""
    results = folder / "results"
    return {
        str(path.relative_to(results)): None if path.name in _VARYING else sha256(path)
        for path in [*(results / run).rglob("*"), *(results / "_store").glob("*/**/*")]
        if path.is_file() and not {"logs", "jobs"} & set(path.relative_to(results).parts)
    }


def tracked(folder):
    """The pipeline's run name and the status of each run in MLflow."""
    from analysis.pipeline.tracking.database import EXPERIMENT, tracking_uri  # isort: skip
    from mlflow import MlflowClient

    client = MlflowClient(tracking_uri(folder / "results"))
    runs = client.search_runs([client.get_experiment_by_name(EXPERIMENT).experiment_id])
    return sorted((run.data.tags["run"], run.info.run_name, run.info.status) for run in runs)
