"""Files that are whole or absent, their checksums, and the cache folder."""

import fcntl
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TypeVar

import msgspec

from cascade.errors import TOO_DEEP, InputError
from cascade.source import project_digest

T = TypeVar("T")

FORMAT_VERSION = 1


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, which replaces `path` only if the block succeeds.

    Write into the scratch file, and do not replace it. Writers of one path take turns, and each takes over
    the scratch file that a killed one left.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".partial.{path.name}")
    try:
        with _locked(scratch) as file:
            try:
                file.truncate(0)
                yield scratch
                os.fsync(file.fileno())  # a network disk may only now say that it is full
                scratch.replace(path)
            except BaseException:
                scratch.unlink(missing_ok=True)
                raise
    except OSError as error:
        if error.errno and error.filename in (None, str(scratch)):
            error.filename = str(path)
        raise


@contextmanager
def _locked(path: Path) -> Iterator[BinaryIO]:
    while True:
        with path.open("ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            try:
                is_current = os.path.samestat(os.fstat(file.fileno()), path.stat())
            except FileNotFoundError:
                is_current = False
            if is_current:  # or else the writer that we waited for has moved it
                yield file
                return


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def json_bytes(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"


def write_json(path: Path, value: object) -> None:
    with atomic(path) as scratch:
        scratch.write_bytes(json_bytes(value))


class _Versioned(msgspec.Struct):
    format_version: int = FORMAT_VERSION


def read_json(path: Path, schema: type[T]) -> T:
    """Read a JSON object that this project wrote, refusing one from a newer release."""
    try:
        content = path.read_bytes()
        check_version(path, msgspec.json.decode(content, type=_Versioned).format_version)
        return msgspec.json.decode(content, type=schema)
    except (OSError, UnicodeError, msgspec.DecodeError) as error:
        raise InputError(f"{path}: {error}") from error
    except RecursionError as error:
        raise InputError(f"{path}: {TOO_DEEP}") from error


def check_version(path: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path}: format version {version} is newer than this release reads ({FORMAT_VERSION}); upgrade"
        )


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest(*values: object) -> str:
    """A short, stable name for JSON-like values."""
    return hashlib.sha256(msgspec.json.encode(values, order="sorted")).hexdigest()[:16]


def source_digest(*parts: str) -> str:
    """Return a name for all of the source. Released Snakefiles pass `parts`, which are paths that have since moved."""
    return project_digest()


def cache_dir() -> Path:
    """Where things that can be made again are kept. Deleting it is always safe."""
    if chosen := os.environ.get("CASCADE_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cascade"
