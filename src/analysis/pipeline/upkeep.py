"""Makes the store fit for one run: held by no other, and with nothing damaged in it."""

import shutil
import sys
import zipfile
from functools import cache
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from analysis.pipeline.paths import STORE


@cache  # which holds the lock until the process ends
def lock_store() -> FileLock:
    """Wait until no other run uses the store, and hold it until this process ends.

    This stands in for Snakemake's own lock, which outlives a kill and refuses a second run.
    """
    STORE.mkdir(parents=True, exist_ok=True)
    lock = FileLock(STORE / "lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        print(f"Waiting for another run that uses {STORE}.", file=sys.stderr)
        lock.acquire()
    return lock


def discard_damaged(run_folder: Path) -> None:
    """Remove each job's output that has been cut off or overwritten, so that it is made again."""
    for output in STORE.glob("*/[!.]*"):
        if not all(map(_is_intact, output.rglob("[!.]*") if output.is_dir() else [output])):
            print(f"{output} is damaged, and will be made again if it is needed.", file=sys.stderr)
            shutil.rmtree(output) if output.is_dir() else output.unlink()
            # The run's folder holds links to the store's files, and this file marks them as made.
            (run_folder / "metrics.csv").unlink(missing_ok=True)


def _is_intact(file: Path) -> bool:
    try:
        if file.suffix == ".json":
            msgspec.json.decode(file.read_bytes())
        elif file.suffix == ".npz":
            with zipfile.ZipFile(file) as archive:
                return archive.testzip() is None
        elif file.suffix == ".parquet":
            with file.open("rb") as stream:
                stream.seek(max(file.stat().st_size - 4, 0))
                return stream.read() == b"PAR1"
        elif file.suffix == ".csv":
            return file.read_bytes().endswith(b"\n")
    except (ValueError, EOFError, NotImplementedError, msgspec.DecodeError, zipfile.BadZipFile):
        return False
    return True
