"""Files that are whole or absent, their checksums, and the cache folder."""

import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TypeVar

import msgspec

from cascade.errors import InputError

T = TypeVar("T")

FORMAT_VERSION = 1


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, which replaces `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.{path.name}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, value: object) -> None:
    write_text(path, msgspec.json.format(msgspec.json.encode(value)).decode() + "\n")


class _Versioned(msgspec.Struct):
    format_version: int = FORMAT_VERSION


def read_json(path: Path, schema: type[T]) -> T:
    """Read a JSON object that this project wrote, refusing one from a newer release."""
    try:
        content = path.read_bytes()
        check_version(path, msgspec.json.decode(content, type=_Versioned).format_version)
        return msgspec.json.decode(content, type=schema)
    except (OSError, msgspec.DecodeError) as error:
        raise InputError(f"{path}: {error}") from error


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


@cache
def source_digest(*parts: str) -> str:
    """A name for the source of packages or modules, such as "cascade/sim", so that edits outdate caches."""
    root = Path(__file__).parent.parent
    files = [file for part in parts for file in sorted((root / part).rglob("*.py")) or [root / f"{part}.py"]]
    return digest([sha256(file) for file in files])


def cache_dir() -> Path:
    """Where things that can be made again are kept. Deleting it is always safe."""
    if chosen := os.environ.get("CASCADE_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cascade"
