"""Where runs are tracked. All run names share one database, so that they can be compared."""

import sqlite3
from contextlib import closing
from pathlib import Path

EXPERIMENT = "cascade"


def database(results: Path) -> Path:
    return results / "mlflow.db"


def tracking_uri(results: Path) -> str:
    return f"sqlite:///{database(results).resolve()}"


def artifact_uri(results: Path) -> str:
    return (results / "_artifacts").resolve().as_uri()


def follow_move(results: Path) -> None:
    """Point the database at the artifacts in `results`, in case that folder has moved.

    MLflow stores absolute paths, and has no call to change them.
    """
    with closing(sqlite3.connect(database(results))) as connection, connection:
        found = connection.execute("select artifact_location from experiments where name = ?", [EXPERIMENT])
        for (old,) in found.fetchall():
            if old != (new := artifact_uri(results)):
                for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
                    connection.execute(f"update {table} set {column} = replace({column}, ?, ?)", [old, new])
