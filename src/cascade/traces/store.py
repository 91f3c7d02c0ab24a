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
from cascade.traces.turns import Turns

_REQUEST_ARRAYS = ("arrival_s", "input_tokens", "output_tokens", "class_id", "conversation")
_TREE_ARRAYS = ("parent", "blocks", "leaf", "reply_leaf")
_TURN_ARRAYS = tuple(f"turn_{name}" for name in Turns._fields)


class _Labels(msgspec.Struct, omit_defaults=True):
    name: str
    classes: tuple[str, ...]
    synthetic: bool
    checksums: dict[str, str]
    notes: tuple[str, ...]
    description: str = ""
    after_reply: bool = False
    tenants: tuple[str, ...] = ()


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
    """Return a checksum of the requests, their classes and their prefixes, and of any turns and tenants."""
    checksum = hashlib.sha256(msgspec.json.encode([len(trace), trace.classes]))
    if trace.after_reply or trace.tenants:
        checksum.update(msgspec.json.encode([trace.after_reply, trace.tenants]))
    for array in _arrays(trace).values():
        checksum.update(array.tobytes())
    return checksum.hexdigest()


def _arrays(trace: Trace) -> dict[str, Any]:
    """Return the arrays by name, leaving out those that the trace does not have."""
    arrays = {name: getattr(trace, name) for name in (*_REQUEST_ARRAYS, "tenant_id")}
    arrays |= {name: getattr(trace.tree, name) for name in _TREE_ARRAYS}
    arrays |= zip(_TURN_ARRAYS, trace.turns or (), strict=False)
    return {name: array for name, array in arrays.items() if array is not None}


def load_trace(path: Path) -> Trace:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            check_version(path, int(arrays["format_version"]))
            labels = msgspec.json.decode(arrays["labels"].tobytes(), type=_Labels)
            requests: dict[str, Any] = {name: arrays[name] for name in _REQUEST_ARRAYS}
            tree = PrefixTree(arrays["parent"], arrays["blocks"], arrays["leaf"], arrays.get("reply_leaf"))
            turns = Turns(*(arrays[name] for name in _TURN_ARRAYS)) if _TURN_ARRAYS[0] in arrays else None
            requests["tenant_id"] = arrays.get("tenant_id")
            return Trace(**msgspec.structs.asdict(labels), **requests, tree=tree, turns=turns)
    except InputError:
        raise
    except Exception as error:  # damage surfaces as errors of many kinds, from zipfile and from NumPy
        raise InputError(f"{path}: not a readable saved trace: {error}") from error
