"""Compiles a user's rules apart from the engine, which calls them by address and so is not compiled again."""

import ctypes
import math
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.extending import overload, register_jitable

from cascade.config.schema import PolicyConfig
from cascade.errors import InputError
from cascade.policy.own import OwnRules, RequestView, Rule
from cascade.policy.own_file import PolicyFile

_C_RULE = ctypes.CFUNCTYPE(
    ctypes.c_double,
    *(ctypes.c_int64 if kind is int else ctypes.c_double for kind in RequestView.__annotations__.values()),
    ctypes.c_double,
)
_SIGNATURE = "f8(f8, f8, f8, i8, i8, i8, f8)"
_mistakes: list[InputError] = []
_check_signals = ctypes.CFUNCTYPE(ctypes.c_int)(("PyErr_CheckSignals", ctypes.pythonapi))
_pending_error = ctypes.CFUNCTYPE(ctypes.c_ssize_t)(("PyErr_Occurred", ctypes.pythonapi))


class _CompiledRule(int):
    """An address to the compiled engine, and a function to the uncompiled one."""

    owners: tuple[object, ...]  # of the code behind the address

    def __call__(self, view: RequestView, budget_s: float) -> float:
        return float(_C_RULE(int(self))(*view, budget_s))


def compiled_rules(policy: PolicyConfig) -> OwnRules:
    _mistakes.clear()
    return _compile_file(policy.path, policy.checksum) if policy.path else OwnRules()


def raise_mistake() -> None:
    """Compiled code cannot raise, so the first mistake of a run waits here."""
    if _mistakes:
        raise _mistakes.pop()


def _stop_if_interrupted() -> None:
    """Each of a rule's loops calls this. Python itself notices Ctrl-C, so only the compiled form has work."""


@overload(_stop_if_interrupted)
def _compiled_stop_if_interrupted() -> Callable[[], None]:
    def stop() -> None:
        # The KeyboardInterrupt stays pending, and Python raises it when the engine next returns.
        if _pending_error() or _check_signals():
            raise RuntimeError

    return stop


@cache
def _compile_file(path: str, checksum: str | None) -> OwnRules:
    file = PolicyFile(Path(path), in_loops=_stop_if_interrupted)
    if checksum != file.checksum:
        raise InputError(f"{path} has changed since this run was set up")
    for function in dict.fromkeys(file.functions.values()):
        register_jitable(boundscheck=True)(function)
    return OwnRules(
        **{name: _compile(file, name, rule) for name, rule in file.guarded(_mistakes.append).items()}
    )


def _compile(file: PolicyFile, name: str, in_python: Rule) -> _CompiledRule:
    """Where the compiled rule fails, it is asked again in Python, which knows the line."""
    users = file.rules[name]
    rule: Callable[..., Any] = register_jitable(lambda view, _: users(view)) if name == "order" else users

    def ask_python(*values: Any) -> float:
        return 0.0 if _mistakes else in_python(RequestView(*values[:-1]), values[-1])

    again = _C_RULE(ask_python)

    def entry(a: float, d: float, s: float, i: int, r: int, t: int, budget_s: float) -> float:
        try:
            value = float(rule(RequestView(a, d, s, i, r, t), budget_s) + 0.0)
        except Exception:
            value = math.nan
        if not math.isnan(value):
            return value
        return 0.0 if _pending_error() else again(a, d, s, i, r, t, budget_s)

    try:
        function = numba.cfunc(_SIGNATURE)(entry)
    except Exception as error:  # Numba's errors have no one base class
        raise _uncompilable(file, name, str(error)) from error
    compiled = _CompiledRule(function.address)
    compiled.owners = function, again
    return compiled


def _uncompilable(file: PolicyFile, name: str, message: str) -> InputError:
    message = re.sub(r"\x1b\[[0-9;]*m", "", message)
    line = re.search(rf'{re.escape(file.path.name)}(?:", line | \()(\d+)', message)
    reasons = re.findall(
        r"(?:Failed in nopython mode pipeline.*\n|Error: (?!Failed))\s*(?!\s|Failed)(.+)", message
    )
    reason = (reasons or message.splitlines())[-1 if reasons else 0].strip()
    where = int(line[1]) if line else file.rules[name]
    return file.mistake(where, f"Numba cannot compile this for the simulator. {reason}")
