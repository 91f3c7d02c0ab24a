"""Reads a user's policy file, and turns a mistake in it into an error that names the line."""

import ast
import builtins
import difflib
import dis
import hashlib
import inspect
import math
import traceback
from collections.abc import Callable
from numbers import Real
from pathlib import Path
from types import FunctionType
from typing import Any

from cascade.errors import InputError
from cascade.policy.own import OwnRules, RequestView, Rule

# The order must not change as time passes, since the queue is a heap.
_PARAMETERS = dict.fromkeys(OwnRules._fields, ("request", "budget_s")) | {"order": ("request",)}
_SAMPLE = RequestView(10.0, 12.0, 11.5, 1000, 160, 1)
_IN_LOOPS = "_cascade_in_loops"


class PolicyFile:
    def __init__(self, path: Path, in_loops: Callable[[], None] | None = None) -> None:
        """Run the file and check its rules. If `in_loops` is given, each pass of its loops calls that first."""
        self.path = path
        try:
            source = path.read_bytes()
        except OSError as error:
            raise InputError(f"cannot read policy.path {path}: {error.strerror}") from error
        self.checksum = hashlib.sha256(source).hexdigest()
        self.functions = self._run(source, in_loops)
        self.rules = {name: self.functions[name] for name in _PARAMETERS if name in self.functions}
        self._check_definitions()
        for name in self.rules:
            self.answer(name, _SAMPLE, 1.5)

    def answer(self, name: str, view: RequestView, budget_s: float) -> float:
        """Run a rule in Python."""
        rule = self.rules[name]
        try:
            value = rule(view) if name == "order" else rule(view, budget_s)
        except Exception as error:
            raise self._raised(error, f", for {view}") from error
        value = value.item() if hasattr(value, "item") and not getattr(value, "ndim", 0) else value
        if not isinstance(value, Real) or math.isnan(value):
            expected = "True or False" if name == "demote" else "a number"
            raise self.mistake(rule, f"{name}() must return {expected}, but gave {value!r} for {view}")
        return float(value)

    def guarded(self, report: Callable[[InputError], None]) -> dict[str, Rule]:
        """Rules that report a mistake and answer 0, for hosts in which nothing may raise."""

        def guard(name: str) -> Rule:
            def rule(view: RequestView, budget_s: float) -> float:
                try:
                    return self.answer(name, view, budget_s)
                except InputError as error:
                    report(error)
                    return 0.0

            return rule

        return {name: guard(name) for name in self.rules}

    def mistake(self, where: FunctionType | int, reason: str) -> InputError:
        line = where if isinstance(where, int) else where.__code__.co_firstlineno
        return InputError(f"{self.path}, line {line}: {reason}")

    def _run(self, source: bytes, in_loops: Callable[[], None] | None) -> dict[str, FunctionType]:
        """The functions that the file defines."""
        names: dict[str, Any] = {"__name__": "own_policy", "__file__": str(self.path), _IN_LOOPS: in_loops}
        try:
            tree = ast.parse(source, self.path)
            exec(compile(_with_calls_in_loops(tree) if in_loops else tree, self.path, "exec"), names)
        except SyntaxError as error:
            raise self.mistake(error.lineno or 1, error.msg) from error
        except (Exception, SystemExit) as error:
            raise self._raised(error) from error
        functions = {
            name: value
            for name, value in names.items()
            if isinstance(value, FunctionType) and value.__globals__ is names
        }
        for name in sorted(_PARAMETERS.keys() & names.keys() - functions.keys()):
            raise InputError(f"{self.path}: {name} must be a plain function, defined in this file")
        return functions

    def _check_definitions(self) -> None:
        used = {name for function in self.functions.values() for name in function.__code__.co_names}
        for name, function in self.functions.items():
            self._check_names(function)
            if name in _PARAMETERS:
                try:
                    inspect.signature(function).bind(*_PARAMETERS[name])
                except TypeError as error:
                    raise self.mistake(
                        function, f"write def {name}({', '.join(_PARAMETERS[name])})"
                    ) from error
            elif name not in used and (near := difflib.get_close_matches(name, _PARAMETERS, n=1)):
                raise self.mistake(function, f"nothing calls {name}(); did you mean {near[0]}?")
        if not self.rules:
            raise InputError(f"{self.path} defines none of {', '.join(_PARAMETERS)}")

    def _check_names(self, function: FunctionType) -> None:
        """Also on branches that the sample does not take. Numba would find these, but not say where."""
        known = function.__globals__.keys() | vars(builtins).keys()
        for step in dis.get_instructions(function):
            if step.opname == "LOAD_GLOBAL" and step.argval not in known:
                line = step.positions and step.positions.lineno
                raise self.mistake(line or function, f"{step.argval} is not defined")

    def _raised(self, error: BaseException, context: str = "") -> InputError:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno or 1 for frame in frames if frame.filename == str(self.path)] or [1]
        if isinstance(error, AttributeError) and isinstance(error.obj, RequestView):
            reason = f"a request has no {error.name}, only {', '.join(RequestView._fields)}"
            return self.mistake(lines[-1], reason)
        return self.mistake(lines[-1], f"{type(error).__name__}: {error}{context}")


def _with_calls_in_loops(tree: ast.Module) -> ast.Module:
    for node in list(ast.walk(tree)):
        if isinstance(node, ast.While | ast.For):
            node.body.insert(0, ast.Expr(ast.Call(ast.Name(_IN_LOOPS, ast.Load()), [], [])))
    return ast.fix_missing_locations(tree)
