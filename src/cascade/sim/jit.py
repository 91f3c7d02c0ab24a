"""Compilation. Engine functions stay plain Python, and Numba compiles them from one entry point."""

import inspect
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from filelock import FileLock
from llvmlite import ir
from numba.extending import intrinsic, overload, register_jitable

from cascade.files import cache_dir, sha256, source_digest
from cascade.policy import budget, order, own, pace, restore, tiers

F = TypeVar("F", bound=Callable[..., object])

# The engine allocates nothing, so it can do without reference counts, which would dominate its time.
_OPTIONS = {"_nrt": False, "error_model": "numpy"}


def jit(function: F) -> F:
    """Make a function callable from compiled code."""
    return cast(F, register_jitable(**_OPTIONS)(function))


def inline(function: F) -> F:
    """Like `jit`, for the functions of every step, where passing the state costs more than the work."""
    return cast(F, register_jitable(forceinline=True, **_OPTIONS)(function))


def engine_digest() -> str:
    return source_digest("cascade/sim", "cascade/policy", "cascade/traces/tree")


def compile_entry(function: F, *example: object) -> F:
    """Compile `function` for arguments like `example`, or load it from the disk cache."""
    # Numba's own cache misses edits to callees in other files, so the folder is named after all of them.
    folder = cache_dir() / "engine" / engine_digest()
    folder.mkdir(parents=True, exist_ok=True)
    signature = tuple(numba.typeof(argument) for argument in example)
    usual, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
    try:
        # One process compiles while the others wait for it.
        with FileLock(folder / "lock"), _verified(folder):
            if not any(folder.rglob("*.nbc")):
                logging.getLogger("cascade").info("Compiling the engine; later runs reuse it.")
            return cast(F, numba.njit(signature, cache=True, **_OPTIONS)(function))
    finally:
        numba.config.CACHE_DIR = usual


@contextmanager
def _verified(folder: Path) -> Iterator[None]:
    """Numba would run damaged machine code, so only files that have a mark of their checksum are kept."""

    def marks() -> dict[Path, Path]:
        return {file: file.with_name(f"{sha256(file)}.whole") for file in folder.rglob("*.nb[ic]")}

    for file, mark in marks().items():
        if not mark.exists():
            file.unlink()
    yield
    for mark in marks().values():
        mark.touch()


@intrinsic
def _call_address(_: Any, address: Any, view: Any, budget_s: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = [*(builder.extract_value(arguments[1], field) for field in range(len(view))), arguments[2]]
        kind = ir.FunctionType(ir.DoubleType(), [value.type for value in values])
        return builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), values)

    return numba.float64(address, view, numba.float64), generate


# A user's rule reaches compiled code as the address of a C function: see own_rules.py.
overload(own.call, jit_options=_OPTIONS, strict=False)(
    lambda rule, view, budget_s: lambda rule, view, budget_s: _call_address(rule, view, budget_s)
)
jit(own.ask)
for _module in (budget, order, pace, restore, tiers):
    for _, _rule in inspect.getmembers(_module, inspect.isfunction):
        if _rule.__module__ == _module.__name__:
            inline(_rule)
