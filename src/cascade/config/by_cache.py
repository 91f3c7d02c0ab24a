"""Composition from the cache, since importing and running Hydra can take longer than a simulation.

Hydra composes each choice of groups once. A later run only puts its plain values in their places.
"""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from cascade.config.folders import yaml_names
from cascade.config.open_keys import is_in_open_mapping
from cascade.config.schema import flatten
from cascade.errors import InputError
from cascade.files import atomic, cache_dir, digest
from cascade.installed import version
from cascade.source import code_digest

_CHECKSUM_BYTES = 32


class _Composed(msgspec.Struct):
    values: dict[str, Any]
    # Keys that hold a single value, which no interpolation reads. None if the environment may decide a value.
    settable: set[str] | None


def compose_by_cache(
    folders: Sequence[Path], primary: str, choices: Sequence[str], changes: Mapping[str, object]
) -> dict[str, Any] | None:
    """Return what Hydra would for these GROUP=NAME choices and changed values, or None if only it can tell."""
    try:
        composed = _composed(folders, primary, choices)
    except InputError:  # the changes may yet mend it
        return None
    if composed.settable is None or not composed.settable.issuperset(changes):
        return None
    for key, value in changes.items():
        *sections, name = key.split(".")
        place = composed.values
        for section in sections:
            if not isinstance(place.get(section), dict):  # a key in a file may itself hold dots
                return None
            place = place[section]
        place[name] = value
    return composed.values


def _composed(folders: Sequence[Path], primary: str, choices: Sequence[str]) -> _Composed:
    """Read the entry, or make it. A cache that cannot be read or written only costs time."""
    name = f"config/{digest(primary, choices, _sources(folders))}.msgpack"
    with suppress(OSError, RuntimeError):  # the second is for a user with no home folder
        stored = (cache_dir() / name).read_bytes()
        if stored == _with_checksum(content := stored[_CHECKSUM_BYTES:]):
            return msgspec.msgpack.decode(content, type=_Composed)

    from cascade.config.by_hydra import compose_by_hydra

    values, written = compose_by_hydra(folders, primary, choices)
    composed = _Composed(values, _settable(values, written))
    with suppress(OSError, RuntimeError), atomic(cache_dir() / name) as scratch:
        scratch.write_bytes(_with_checksum(msgspec.msgpack.encode(composed)))
    return composed


def _sources(folders: Sequence[Path]) -> object:
    """All that decides a composition, apart from its overrides."""
    files = [dict(_contents(folder)) for folder in folders]
    return files, code_digest(__name__), version("hydra-core"), version("omegaconf")


def _contents(folder: Path) -> Iterator[tuple[str, bytes]]:
    for name in yaml_names(folder):
        with suppress(OSError):  # Hydra will say so, if it needs that file
            yield ascii(name), (folder / name).read_bytes()


def _with_checksum(content: bytes) -> bytes:
    return hashlib.sha256(content).digest() + content


def _settable(values: Mapping[str, Any], written: Mapping[str, Any]) -> set[str] | None:
    text = repr(written)
    read = re.findall(r"\$\{(?:oc\.select:)?(\w[\w.]*)(?:\[\d+\])*(?:,\d+)?\}", text)
    if len(read) != text.count("${"):  # a resolver such as oc.env, or a relative or nested interpolation
        return None
    # A name in an open mapping may hold dots, and then is no path of sections.
    single = {k for k, value in flatten(values) if not isinstance(value, list) and not is_in_open_mapping(k)}
    starts = tuple(f"{key}." for key in read)
    return {key for key, _ in flatten(written) if key in single and not f"{key}.".startswith(starts)}
