"""Traces kept on disk, so that each is read or generated once."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np

from cascade.errors import InputError
from cascade.files import FORMAT_VERSION, cache_dir, digest, read_json, sha256, write_json
from cascade.source import code_digest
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
    """A file's SHA-256. That of a large file is remembered until the file is touched."""
    try:
        status = path.stat()
        if not path.is_file():
            raise InputError(f"{path}: not a regular file")
        check_size(path, size_bytes=status.st_size)
        if status.st_size < _LARGE_FILE_BYTES:
            return sha256(path)
        key = digest(str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        memo = cache_dir() / "checksums" / f"{key}.json"
        with suppress(InputError):
            return read_json(memo, _Memo).sha256
        value = sha256(path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    with suppress(OSError):
        write_json(memo, _Memo(value))
    return value
