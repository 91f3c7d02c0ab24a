"""A trace as one .npz file."""

import hashlib
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from cascade.errors import InputError
from cascade.files import FORMAT_VERSION, atomic, check_version
from cascade.traces.trace import Trace
from cascade.traces.tree import PrefixTree

_REQUEST_ARRAYS = ("arrival_s", "input_tokens", "output_tokens", "class_id", "conversation")
_TREE_ARRAYS = ("parent", "blocks", "leaf")


class _Labels(msgspec.Struct, omit_defaults=True):
    name: str
    classes: tuple[str, ...]
    synthetic: bool
    checksums: dict[str, str]
    notes: tuple[str, ...]
    description: str = ""


def save_trace(trace: Trace, path: Path) -> None:
    """Write the whole file or none of it. The same trace gives the same bytes."""
    labels = msgspec.convert(trace, _Labels, from_attributes=True)
    with atomic(path) as scratch, scratch.open("wb") as file:
        np.savez(
            file,
            format_version=FORMAT_VERSION,
            labels=np.frombuffer(msgspec.json.encode(labels, order="sorted"), np.uint8),
            **_arrays(trace),
        )


def content_sha256(trace: Trace) -> str:
    """Return a checksum of the requests, their classes and their prefixes."""
    checksum = hashlib.sha256(msgspec.json.encode([len(trace), trace.classes]))
    for array in _arrays(trace).values():
        checksum.update(array.tobytes())
    return checksum.hexdigest()


def _arrays(trace: Trace) -> dict[str, Any]:
    requests = {name: getattr(trace, name) for name in _REQUEST_ARRAYS}
    return requests | {name: getattr(trace.tree, name) for name in _TREE_ARRAYS}


def load_trace(path: Path) -> Trace:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            check_version(path, int(arrays["format_version"]))
            labels = msgspec.json.decode(arrays["labels"].tobytes(), type=_Labels)
            requests: dict[str, Any] = {name: arrays[name] for name in _REQUEST_ARRAYS}
            tree = PrefixTree(*(arrays[name] for name in _TREE_ARRAYS))
            return Trace(**msgspec.structs.asdict(labels), **requests, tree=tree)
    except InputError:
        raise
    except Exception as error:  # damage surfaces as errors of many kinds, from zipfile and from NumPy
        raise InputError(f"{path}: not a readable saved trace: {error}") from error
