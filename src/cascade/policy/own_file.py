"""Reads a policy file, and turns a mistake in it into an error that names the line."""

import ast
import builtins
import difflib
import dis
import hashlib
import inspect
import math
import random
import traceback
from collections import namedtuple
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import make_dataclass
from numbers import Real
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from cascade.config.policy_paths import policy_file
from cascade.errors import InputError
from cascade.policy import own_declarations as declarations
from cascade.policy.own import CandidateView, InstanceView, RequestView, RouteView
from cascade.policy.own_declarations import PARAMS, STATES, DeclarationError
from cascade.policy.step_model import SIZES, Load, StepModel

# Each rule's parameters.
RULES = {
    "order": ("request",),
    **dict.fromkeys(("demote", "restore", "victim", "admit"), ("request", "budget_s")),
    "step_size": ("instance", "slack_s"),
    "keep": ("request",),
    **dict.fromkeys(("route", "on_route"), ("request", "instance")),
    **dict.fromkeys(("on_arrival", "on_start", "on_first_token", "on_finish"), ("request",)),
}
ROUTING_RULES = ("route", "on_route")
# Files of format version 1 know only these rules, and may unpack a request into these six numbers.
FIRST_RULES = ("order", "demote", "restore", "victim")
SixNumbers = namedtuple("SixNumbers", "arrival_s deadline_s latest_start_s input_tokens reusable_tokens tier")
_CHANGING = {"now_s", "instance", *STATES.values()}
_VIEWS = {
    RequestView: "a request",
    SixNumbers: "a request",
    RouteView: "a request at the router",
    InstanceView: "an instance",
    CandidateView: "an instance at the router",
}
_DECLARE = "_cascade_declare"

# Changes a file's syntax tree, and adds to its globals whatever the changes call.
Rewrite = Callable[[ast.Module, dict[str, Any]], None]


class PolicyFile:
    def __init__(
        self,
        path: Path | str,
        params: Mapping[str, Any] | None = None,
        seed: int = 0,
        rewrite: Rewrite | None = None,
    ) -> None:
        """Run the file with these values of its parameters, and try each rule once."""
        self.path = policy_file(str(path))
        try:
            source = self.path.read_bytes()
        except OSError as error:
            raise InputError(f"cannot read policy.path {path}: {error.strerror}") from error
        self.checksum = hashlib.sha256(source).hexdigest()
        self.params: dict[str, Any] = {}
        self.states: dict[str, type] = {}  # those that it declares
        self._given, self.draws = params or {}, b"random" in source  # at worst, it is seeded for nothing
        self.seed(seed)
        names = self._run(source, rewrite)
        self.functions = {
            name: value
            for name, value in names.items()
            if isinstance(value, FunctionType) and value.__globals__ is names
        }
        self.rules = self._find_rules(names)
        self._reads = self._names_reached(self.rules)
        self.unused = [name for name in self.functions if name not in self._reads | self.rules.keys()]
        self.keys_change = bool(_CHANGING & self._names_reached(self.rules.keys() & {"order"}))
        self.takes_six_numbers = not self._reads & {*RequestView._fields[6:], "getattr"}
        self._check_definitions()
        for name in self.rules:
            self.answer(name, *self._sample(name))

    def seed(self, seed: int) -> None:
        """Start the generators of `random` and `numpy.random` afresh, if the file draws from them."""
        if self.draws:
            import numpy as np

            random.seed(seed)
            np.random.seed(seed)  # noqa: NPY002

    def new_state(self, kind: str) -> Any:
        return self.states.get(kind, _NO_STATES[kind])()

    def answer(self, name: str, view: Any, second: Any) -> float:
        """Run a rule in Python. `second` is its second argument, if it takes one."""
        if self.takes_six_numbers and name in FIRST_RULES:
            view = SixNumbers(*view[:6])
        rule = self.rules[name]
        try:
            value = rule(view, second) if len(RULES[name]) == 2 else rule(view)
        except Exception as error:
            raise self._raised(error, f", for {_brief(view)}") from error
        if name.startswith("on_"):
            return 0.0
        value = value.item() if hasattr(value, "item") and not getattr(value, "ndim", 0) else value
        if not isinstance(value, Real) or value != value:
            expected = "True or False" if name in ("demote", "admit") else "a number"
            raise self.mistake(
                rule, f"{name}() must return {expected}, but gave {value!r} for {_brief(view)}"
            )
        try:
            return float(value)
        except OverflowError as error:
            raise self.mistake(rule, f"{name}() gave too large a number for {_brief(view)}") from error

    def guarded(self, name: str, report: Callable[[InputError], None]) -> Callable[[Any, Any], float]:
        """Return `answer` for a host in which nothing may raise. After a mistake, it says `harmless_answer`."""

        def rule(view: Any, second: Any) -> float:
            try:
                return self.answer(name, view, second)
            except InputError as error:
                report(error)
                return harmless_answer(name)

        return rule

    def describe(self) -> str:
        """Say what the file gave, and what in it has no effect."""
        parts = [f"{self.path.name} gives {', '.join(self.rules)}"]
        if self.params:
            parts.append(f"with {', '.join(f'{name}={value}' for name, value in self.params.items())}")
        unused = f" Nothing calls {', '.join(f'{name}()' for name in self.unused)}." if self.unused else ""
        return f"{', '.join(parts)}.{unused}"

    def mistake(self, where: FunctionType | int, reason: str) -> InputError:
        line = where if isinstance(where, int) else where.__code__.co_firstlineno
        return InputError(f"{self.path}, line {line}: {reason}")

    def _run(self, source: bytes, rewrite: Rewrite | None) -> dict[str, Any]:
        names: dict[str, Any] = {
            "__name__": "own_policy",
            "__file__": str(self.path),
            _DECLARE: self._declare,
        }
        try:
            tree = ast.parse(source, self.path)
            classes = declarations.declaring_classes(tree)
            for node in classes.values():  # so that the rest of the file sees the given values
                node.decorator_list.insert(0, ast.copy_location(ast.Name(_DECLARE, ast.Load()), node))
            if rewrite:
                rewrite(tree, names)
            exec(compile(ast.fix_missing_locations(tree), self.path, "exec"), names)
        except SyntaxError as error:
            raise self.mistake(error.lineno or 1, error.msg) from error
        except (Exception, SystemExit) as error:
            raise self._raised(error) from error
        if self._given and PARAMS not in classes:
            raise InputError(f"{self.path} has no class {PARAMS} for policy.params.{next(iter(self._given))}")
        return names

    def _declare(self, declared: type) -> Any:
        if declared.__name__ == PARAMS:
            params = declarations.params_of(declared, self._given)
            self.params = params._asdict()
            return params
        return self.states.setdefault(declared.__name__, declarations.state_class(declared))

    def _find_rules(self, names: Mapping[str, Any]) -> dict[str, FunctionType]:
        """A later rule's name may be that of a helper or a constant in a file of format version 1."""
        used = self._names_reached(self.functions.keys() & FIRST_RULES) - {*FIRST_RULES}
        wanted = [name for name in RULES if name in names and name not in used]
        for name in wanted:
            if name not in self.functions and (name in FIRST_RULES or callable(names[name])):
                raise InputError(f"{self.path}: {name} must be a plain function, defined in this file")
        return {name: self.functions[name] for name in wanted if name in self.functions}

    def _names_reached(self, roots: Iterable[str]) -> set[str]:
        """The globals and attributes that these functions name, and those that they call in turn."""
        found: set[str] = set()
        waiting = list(roots)
        while waiting:
            names = {
                name for code in _codes(self.functions[waiting.pop()].__code__) for name in code.co_names
            }
            waiting += (names - found) & self.functions.keys()
            found |= names
        return found

    def _check_definitions(self) -> None:
        for name, function in self.functions.items():
            self._check_names(function)
            if name in self.rules:
                try:
                    inspect.signature(function).bind(*RULES[name])
                except TypeError as error:
                    raise self.mistake(function, f"write def {name}({', '.join(RULES[name])})") from error
        called = self._names_reached(self.functions)
        for name in self.unused:
            if name not in called and (near := difflib.get_close_matches(name, FIRST_RULES, n=1)):
                raise self.mistake(self.functions[name], f"nothing calls {name}(); did you mean {near[0]}?")
        if not self.rules:
            raise InputError(f"{self.path} defines none of {', '.join(RULES)}")

    def _check_names(self, function: FunctionType) -> None:
        """Also on branches that the sample does not take. Numba would find these, but not say where."""
        known = function.__globals__.keys() | vars(builtins).keys()
        for step in dis.get_instructions(function):
            line = (step.positions and step.positions.lineno) or function
            if step.opname == "LOAD_GLOBAL" and step.argval not in known:
                raise self.mistake(line, f"{step.argval} is not defined")
            if step.opname == "STORE_GLOBAL":
                raise self.mistake(line, f"declare {step.argval} in a class InstanceState, not as a global")

    def _sample(self, name: str) -> tuple[Any, Any]:
        states = {kind: self.new_state(kind) for kind in STATES}
        groups = "chat", "chat", 7, states["TenantState"], states["SessionState"]
        if name in ROUTING_RULES:
            return RouteView(10.0, 1000, *groups), CandidateView(
                0, 9, 1, 0.5, 900, 160, states["InstanceState"]
            )
        load = Load(StepModel(tuple(0.01 + size / 1e4 for size in SIZES), 0, 0, 0, 0), 1.0, 512, 8, 8000)
        instance = InstanceView(
            10.0,
            100,
            9000,
            1,
            840,
            8,
            8,
            8000,
            50_000,
            128,
            512,
            2.0,
            0.1,
            160,
            load,
            states["InstanceState"],
        )
        if name == "step_size":
            return instance, 0.1
        generated = {"on_first_token": 1, "on_finish": 100, "keep": 100}.get(name, 0)
        started = generated > 0 or name in ("on_start", "victim")
        numbers = 10.0, 12.0, 11.5, 1000, 160, 1, 10.0, 0.1, started, generated, 0
        return RequestView(*numbers, *groups[:3], states["RequestState"], *groups[3:], instance), 1.5

    def _raised(self, error: BaseException, context: str = "") -> InputError:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno or 1 for frame in frames if frame.filename == str(self.path)] or [1]
        if isinstance(error, DeclarationError):
            return self.mistake(lines[-1], str(error))
        if isinstance(error, AttributeError) and (owner := _VIEWS.get(type(error.obj))):
            fields = (RequestView if isinstance(error.obj, SixNumbers) else error.obj)._fields  # type: ignore[attr-defined]
            return self.mistake(lines[-1], f"{owner} has no {error.name}, only {', '.join(fields)}")
        return self.mistake(lines[-1], f"{type(error).__name__}: {error}{context}")


def harmless_answer(name: str) -> float:
    """What stands in for a rule that has failed: it refuses no request, and holds back no step."""
    return {"admit": 1.0, "step_size": math.inf}.get(name, 0.0)


_NO_STATES = {kind: make_dataclass(kind, [], slots=True) for kind in STATES}


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _codes(inner)


def _brief(view: Any) -> str:
    numbers = (f"{name}={value!r}" for name, value in view._asdict().items() if isinstance(value, Real | str))
    return f"{_VIEWS[type(view)]} with {', '.join(numbers)}"
