"""Where runs are tracked. All run names share one database, so that they can be compared."""

from pathlib import Path

EXPERIMENT = "cascade"


def database(results: Path) -> Path:
    return results / "mlflow.db"


def tracking_uri(results: Path) -> str:
    return f"sqlite:///{database(results).resolve()}"


def artifact_uri(results: Path) -> str:
    return (results / "_artifacts").resolve().as_uri()
