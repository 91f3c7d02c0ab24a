"""Traces kept on disk, so that each is read or generated once."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np

from cascade.errors import InputError
from cascade.files import FORMAT_VERSION, cache_dir, digest, read_json, sha256, write_json
from cascade.source import code_digest
from cascade.traces.catalogue import session_files
from cascade.traces.limits import check_size
from cascade.traces.store import load_trace, save_trace
from cascade.traces.trace import Trace

_LARGE_FILE_BYTES = 16 * 2**20


class _Memo(msgspec.Struct):
    sha256: str
    format_version: int = FORMAT_VERSION


def cached(key: object, make: Callable[[], Trace]) -> Trace:
    """What `make` returns. `key` must hold all that it depends on, apart from the code that its module imports."""
    # NumPy's random streams may change between releases.
    path = cache_dir() / "traces" / f"{digest(key, code_digest(make.__module__), np.__version__)}.npz"
    with suppress(InputError):
        return load_trace(path)
    trace = make()
    with suppress(OSError):  # a full or read-only cache only costs time
        save_trace(trace, path)
    return trace


def checksum(path: Path) -> str:
    """A file's SHA-256, or that of those of a folder's sessions. If large, it is remembered until one is touched."""
    try:
        files = session_files(path) if path.is_dir() else [path]
        statuses = [file.stat() for file in files]
        if not files[0].is_file():
            raise InputError(f"{path}: not a regular file")
        check_size(path, size_bytes=(size_bytes := sum(status.st_size for status in statuses)))
        if size_bytes < _LARGE_FILE_BYTES:
            return _sha256(path, files)
        states = [(status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in statuses]
        memo = cache_dir() / "checksums" / f"{digest(str(path.resolve()), states)}.json"
        with suppress(InputError):
            return read_json(memo, _Memo).sha256
        value = _sha256(path, files)
    except OSError as error:
        raise InputError(f"{error.filename or path}: {error.strerror}") from error
    with suppress(OSError):
        write_json(memo, _Memo(value))
    return value


def _sha256(path: Path, files: list[Path]) -> str:
    checksums = "".join(map(sha256, files))
    return checksums if files == [path] else hashlib.sha256(checksums.encode()).hexdigest()
