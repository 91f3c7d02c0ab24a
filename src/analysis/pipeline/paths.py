"""Where the pipeline keeps its files, relative to the working folder."""

import re
from pathlib import Path
from typing import Any

RESULTS = Path("results")
STORE = RESULTS / "_store"


def safe_name(name: str) -> str:
    """Return a form of `name` that is fit for a file name and a shell command."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:80]


def simulation_folder(run_folder: Path, point: str, labels: dict[str, Any]) -> Path:
    names = (safe_name(str(labels[key])) for key in ("model", "trace", "policy"))
    return run_folder.joinpath("simulations", point, *names)
