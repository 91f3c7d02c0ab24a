"""`python -m analysis.pipeline.tracking.ui [PORT]`: MLflow's pages, for this machine only."""

import os
import sys
from pathlib import Path

from analysis.pipeline.tracking.database import artifact_uri, database, follow_move, tracking_uri


def main() -> None:
    results, port = Path("results"), sys.argv[1] if len(sys.argv) > 1 else "5000"
    if not database(results).exists():
        sys.exit(f"error: there is no {database(results)} yet; run `make` or `make quick` first")
    follow_move(results)
    stores = ["--backend-store-uri", tracking_uri(results), "--default-artifact-root", artifact_uri(results)]
    server = ["--host", "127.0.0.1", "--port", port, "--workers", "1", "--no-serve-artifacts"]
    os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"  # it would start workers that we never use
    os.execv(sys.executable, [sys.executable, "-m", "mlflow", "server", *stores, *server])


if __name__ == "__main__":
    main()
