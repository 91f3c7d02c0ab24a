"""Runs the loop as machine code. Loading that code needs llvmlite, and only compiling it needs Numba."""

import ctypes
import hashlib
import logging
import os
import subprocess
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, get_origin

import llvmlite
import llvmlite.binding as llvm
import numpy as np

from cascade.files import atomic, cache_dir, digest
from cascade.sim.records import Record, Table, dtype_of, fields_of
from cascade.sim.state import Sim
from cascade.source import code_digest

_COMPILER = "cascade.sim.compiler"
COMPILE = [sys.executable, "-m", _COMPILER]
_CHECKSUM_BYTES = 32


class NativeLoop:
    """The entry points of `cascade.sim.loop`, for one state."""

    def __init__(self, sim: Sim) -> None:
        self._header = header_of(sim, Sim)
        self._address, self._outcome = self._header.ctypes.data, ctypes.c_int64()
        self._advance, self._arrive = _entry("advance", ctypes.c_double), _entry("arrive", ctypes.c_int64)

    def advance(self, sim: Sim, until_s: float) -> int:
        return self._call(self._advance, until_s)

    def arrive(self, sim: Sim, r: int) -> int:
        return self._call(self._arrive, r)

    def _call(self, entry: Any, argument: float) -> int:
        if entry(ctypes.byref(self._outcome), ctypes.byref(ctypes.c_void_p()), self._address, argument):
            raise RuntimeError("the compiled engine raised an exception, which is a bug")
        return self._outcome.value


def header_of(state: Any, kind: type) -> np.ndarray[Any, Any]:
    return np.array(_values(state, kind), header_dtype(kind))


def is_held_by_address(kind: Any) -> bool:
    """Whether the engine changes such a part of its state, so that the header cannot hold a copy of it."""
    return get_origin(kind) is Table or (isinstance(kind, type) and issubclass(kind, Record))


@cache
def header_dtype(kind: Any) -> np.dtype[Any]:
    """Compiled code gets the state as one header, with the address and length of each table."""
    if is_held_by_address(kind):
        return np.dtype([("address", int), ("rows", int)])
    if dtype_of(kind).names:
        return np.dtype([(name, header_dtype(field)) for name, field in fields_of(kind).items()], align=True)
    return dtype_of(kind)


def target_machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_default_triple().create_target_machine(*_host_cpu(), opt=3, jit=True)


@cache
def load() -> Any:
    """Put the compiled engine into this process."""
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(machine_code()))
    engine.finalize_object()
    return engine


def machine_code() -> bytes:
    """The compiled engine, from the cache. The first process to need it compiles it, and the others wait."""
    key = digest(code_digest(_COMPILER), llvmlite.__version__, _host_cpu())
    path = cache_dir() / "engine" / f"{key}.bin"
    return _read(path) or _compile(path)


def _host_cpu() -> tuple[str, str]:
    """Its name and features. They are in the code's key, since the nodes of a cluster share the cache."""
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def _read(path: Path) -> bytes | None:
    """The code in a file, unless it is absent or fails its checksum: damaged machine code would be run."""
    with suppress(FileNotFoundError):
        content = path.read_bytes()
        if hashlib.sha256(content[_CHECKSUM_BYTES:]).digest() == content[:_CHECKSUM_BYTES]:
            return content[_CHECKSUM_BYTES:]
    return None


def _compile(path: Path) -> bytes:
    from filelock import FileLock

    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if code := _read(path):
            return code
        logging.getLogger("cascade").info("Compiling the engine; later runs reuse it.")
        # Numba would optimize each function again in every caller, so that is left to the end. It reads this
        # setting once, on import, which is one reason for a process of its own. The other is its memory.
        settings = {"NUMBA_OPT": "0", "NUMBA_DISABLE_JIT": "0", "PYTHONPATH": os.pathsep.join(sys.path)}
        done = subprocess.run(COMPILE, env=os.environ | settings, capture_output=True)
        if done.returncode:
            raise RuntimeError(f"the engine could not be compiled:\n{done.stderr.decode(errors='replace')}")
        with atomic(path) as scratch:
            scratch.write_bytes(hashlib.sha256(done.stdout).digest() + done.stdout)
        return done.stdout


@cache
def _entry(name: str, argument: type[Any]) -> Any:
    """Numba's functions return a status, and take places for their result and their exception first."""
    # As a Python function it keeps the GIL, and raises the Ctrl-C that a user's rule has noticed.
    kind = ctypes.PYFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, argument)
    return kind(load().get_function_address(name))


def _values(value: Any, kind: Any) -> Any:
    """A part of the state, as nested tuples that fit `header_dtype`."""
    if is_held_by_address(kind):
        rows = value if isinstance(value, np.ndarray) else value.base
        return rows.ctypes.data, len(rows)
    if dtype_of(kind).names:
        return tuple(_values(getattr(value, name), field) for name, field in fields_of(kind).items())
    return value
