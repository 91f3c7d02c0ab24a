"""Where the pipeline keeps its files, relative to the working folder."""

import re
import shutil
from pathlib import Path
from typing import Any

RESULTS = Path("results")
STORE = RESULTS / "_store"


def safe_name(name: str) -> str:
    """Return a form of `name` that is fit for a file name and a shell command."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:80]


def simulation_folder(run_folder: Path, point: str, labels: dict[str, Any], seed: int | None = None) -> Path:
    """Return where a run of `main` is linked. Give `seed` for any but the first."""
    names = (safe_name(str(labels[key])) for key in ("model", "trace", "policy"))
    return run_folder.joinpath("simulations", point, *names, "" if seed is None else f"seed{seed}")


def link(source: Path, target: Path, *, symbolic: bool = False) -> None:
    """Make `target` a link, which costs no space, or else a copy. A hard link outlives the store."""
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    try:
        (target.symlink_to if symbolic else target.hardlink_to)(source.absolute())
    except OSError:
        shutil.copyfile(source, target)
