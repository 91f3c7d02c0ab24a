"""The files that each command writes into `out`, and how it tells its own earlier ones from anyone else's.

A file is judged by what it holds, so the output of an earlier release is known too. The names are listed here
so that a command can refuse before its work, and not after an hour's measurement.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import msgspec

from cascade.errors import InputError

# By name, each file's mark: a key of a JSON object, or a pattern near the start of any other file.
Files = Mapping[str, str]

_VERSION = "format_version"
_NO_MARK = "(?!)"
_START_BYTES = 2**20


def figure(stem: str) -> Files:
    return {f"{stem}.csv": _VERSION, f"{stem}.png": "Matplotlib", f"{stem}.pdf": "Matplotlib"}


TRACE: Files = {"trace.npz": _VERSION}
RESULT: Files = {"summary.json": "guardband", "manifest.json": "config", "requests.parquet": _VERSION}
_SCHEDULERS: Files = {"scheduler.json": "estimator", "prefill_scheduler.json": "estimator"}
SIMULATE: Files = {**RESULT, **_SCHEDULERS}
# A comparison writes no scheduler.json, so a folder with one holds the result of `cascade simulate`.
COMPARED: Files = {**RESULT, "scheduler.json": _NO_MARK}
REPLAY: Files = {**RESULT, "summary.json": "send_lag_max_s", "manifest.json": "server", **TRACE}
SWEEP: Files = {"sweep.csv": _VERSION}
PLAN: Files = {
    "plan.json": "options",
    "idle_misses.csv": _VERSION,
    **figure("plan"),
    **dict.fromkeys(
        ("plan.html", "vllm_serve.sh", "vllm_serve_prefill.sh", "cascade_route.sh"),
        "Written by `cascade plan`",
    ),
    **_SCHEDULERS,
}
STORY: Files = {"request.json": "result"}
WINDOW: Files = {"timeline.json": "traceEvents", **figure("window")}
CALIBRATE: Files = {"calibration.json": "corrections", **figure("calibration_errors")}
PROFILE: Files = {"profile.json": "measured", "server.log": r"cascade\.\w+\.recorder"}
TTCA: Files = {"summary.json": "mean_ttca_s"}
ROUTE: Files = {"envoy.yaml": "Written by `cascade route`"}


def check_outputs(folder: Path, files: Files) -> None:
    """Raise InputError if writing these files would replace one that the same command did not write."""
    for name, mark in files.items():
        try:
            is_free = (folder / name).stat().st_size == 0 or _is_own(folder / name, mark)
        except FileNotFoundError:
            is_free = True
        if not is_free:
            raise InputError(
                f"{folder / name} was not written by this command, which would replace it; "
                "move it, or name another folder"
            )


def _is_own(path: Path, mark: str) -> bool:
    if not path.is_file():
        return False
    try:
        return _has_mark(path, mark)
    except (ValueError, RecursionError, BadZipFile):
        return False


def _has_mark(path: Path, mark: str) -> bool:
    match path.suffix:
        case ".json":
            return {_VERSION, mark} <= msgspec.json.decode(
                path.read_bytes(), type=dict[str, msgspec.Raw]
            ).keys()
        case ".npz":
            with ZipFile(path) as arrays:
                return f"{mark}.npy" in arrays.namelist()
        case ".parquet":
            import pyarrow.parquet as pq  # slow to import

            return mark.encode() in (pq.read_metadata(path).metadata or {})
        # Anyone's picture may come from Matplotlib, but ours have their numbers beside them.
        case ".png" | ".pdf":
            return _is_own(path.with_suffix(".csv"), _VERSION) and mark.encode() in path.read_bytes()
    with path.open("rb") as file:
        return bool(re.search(mark.encode(), file.read(_START_BYTES)))
