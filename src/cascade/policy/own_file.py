"""Reads a policy file, and turns a mistake in it into an error that names the line."""

import ast
import builtins
import difflib
import hashlib
import inspect
import math
import random
import traceback
from collections import namedtuple
from collections.abc import Callable, Iterable, Mapping
from dataclasses import make_dataclass
from numbers import Real
from pathlib import Path
from types import FunctionType
from typing import Any

from cascade.config.policy_paths import SWITCHES, declared_switches, policy_file
from cascade.errors import InputError
from cascade.policy import own_code
from cascade.policy import own_declarations as declarations
from cascade.policy.own import CandidateView, InstanceView, RequestView, RouteView
from cascade.policy.own_declarations import PARAMS, STATES, DeclarationError
from cascade.policy.own_hash import stable_hash
from cascade.policy.own_sample import MADE_UP_NAME, sample_calls
from cascade.policy.own_switches import missed_switches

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
_CHANGING = {"now_s", "instance", "tenant_state", "session_state"}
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
        self._given = params or {}
        self.draws = b"random" in source  # at worst, it is seeded for nothing
        self.seed(seed)
        names, read_at_top = self._run(source, rewrite)
        self.functions = {
            name: value
            for name, value in names.items()
            if isinstance(value, FunctionType) and value.__globals__ is names
        }
        self.rules = self._find_rules(names)
        called = self._reached(self.rules.keys() | (read_at_top & self.functions.keys())).globals
        self.unused = [name for name in self.functions if name not in {*called, *read_at_top, *self.rules}]
        # While a request waits, only the first rules are shown its own state.
        changing = _CHANGING | (
            {"state"} if any(map(self.has_effects, self.rules.keys() & FIRST_RULES)) else set()
        )
        self.keys_change = self._may_read(self.rules.keys() & {"order"}, changing)
        self.takes_six_numbers = not self._may_read(self.rules.keys() & FIRST_RULES, RequestView._fields[6:])
        self._check_switches(source, names, read_at_top)
        self._check_definitions()
        self.untried = self._try_rules()
        self.seed(seed)

    def seed(self, seed: int) -> None:
        """Start the generators of `random` and `numpy.random` afresh, if the file draws from them."""
        if self.draws:
            import numpy as np

            random.seed(seed)
            np.random.seed(seed)  # noqa: NPY002

    def new_state(self, kind: str) -> Any:
        return self.states.get(kind, _NO_STATES[kind])()

    def has_effects(self, name: str) -> bool:
        """Whether a rule may change a state or draw a number, so that it cannot be asked the same thing twice."""
        return self.draws or self._reached([name]).sets_attributes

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
        values = ", ".join(f"{name}={value}" for name, value in self.params.items())
        text = f"{self.path.name} gives {', '.join(self.rules)}{f', with {values}' if values else ''}."
        if self.unused:
            text += f" Nothing calls {', '.join(f'{name}()' for name in self.unused)}."
        for name in sorted(self.functions.keys() & RULES.keys() - self.rules.keys()):
            text += f" {name}() is taken as a helper, since one of {', '.join(FIRST_RULES)} calls it."
        for name in self.untried:
            text += (
                f" {name}() is unchecked, since it fails for the made-up class and tenant {MADE_UP_NAME!r}."
            )
        return text

    def mistake(self, where: FunctionType | int, reason: str) -> InputError:
        line = where if isinstance(where, int) else where.__code__.co_firstlineno
        return InputError(f"{self.path}, line {line}: {reason}")

    def _run(self, source: bytes, rewrite: Rewrite | None) -> tuple[dict[str, Any], set[str]]:
        """Return the file's globals, and the names that it reads outside its functions."""
        names: dict[str, Any] = {
            "__name__": "own_policy",
            "__file__": str(self.path),
            "hash": stable_hash,
            _DECLARE: self._declare,
        }
        try:
            tree = ast.parse(source, self.path)
            classes = declarations.declaring_classes(tree)
            for node in classes.values():  # so that the rest of the file sees the given values
                node.decorator_list.insert(0, ast.copy_location(ast.Name(_DECLARE, ast.Load()), node))
            if rewrite:
                rewrite(tree, names)
            code = compile(ast.fix_missing_locations(tree), self.path, "exec")
            exec(code, names)
        except SyntaxError as error:
            raise self.mistake(error.lineno or 1, error.msg) from error
        except (Exception, SystemExit) as error:
            raise self._raised(error) from error
        if self._given and PARAMS not in classes:
            raise InputError(f"{self.path} has no class {PARAMS} for policy.params.{next(iter(self._given))}")
        return names, own_code.names_at_top(code)

    def _declare(self, declared: type) -> Any:
        if declared.__name__ == PARAMS:
            params = declarations.params_of(declared, self._given)
            self.params = params._asdict()
            return params
        return self.states.setdefault(declared.__name__, declarations.state_class(declared))

    def _find_rules(self, names: Mapping[str, Any]) -> dict[str, FunctionType]:
        """A later rule's name may be that of a helper or a constant in a file of format version 1."""
        used = self._reached(self.functions.keys() & FIRST_RULES).globals - {*FIRST_RULES}
        wanted = [name for name in RULES if name in names and name not in used]
        for name in wanted:
            if name not in self.functions and (name in FIRST_RULES or callable(names[name])):
                raise InputError(f"{self.path}: {name} must be a plain function, defined in this file")
        return {name: self.functions[name] for name in wanted if name in self.functions}

    def _reached(self, roots: Iterable[str]) -> own_code.Names:
        return own_code.names_reached(self.functions, roots)

    def _may_read(self, rules: Iterable[str], fields: Iterable[str]) -> bool:
        names = self._reached(rules)
        return "getattr" in names.globals or not names.attributes.isdisjoint(fields)

    def _try_rules(self) -> list[str]:
        """Return the rules that may have failed only because no real class or tenant has the made-up name."""
        at_router, states = ({kind: self.new_state(kind) for kind in STATES} for _ in range(2))
        untried, name_is_in_states = [], False
        for name, view, second in sample_calls(at_router, states):
            if name not in self.rules:
                continue
            sees_name = name_is_in_states or self._may_read([name], ("class_name", "tenant"))
            name_is_in_states |= sees_name and self._reached([name]).sets_attributes
            try:
                self.answer(name, view, second)
            except InputError as error:
                if isinstance(error.__cause__, AttributeError):  # wrong for any request
                    raise
                if not sees_name:
                    raise InputError(
                        f"{error}. These values are made up, to try the rule before any work"
                    ) from error
                untried.append(name)
        return list(dict.fromkeys(untried))

    def _check_switches(self, source: bytes, names: Mapping[str, Any], read_at_top: set[str]) -> None:
        read = read_at_top | self._reached(self.functions).globals
        unread = {name: value for name, value in names.items() if name not in read}
        declared = declared_switches(str(self.path))
        for line, reason in missed_switches(ast.parse(source), declared, names.get(SWITCHES), unread):
            raise self.mistake(line, reason)

    def _check_definitions(self) -> None:
        for name, function in self.functions.items():
            self._check_names(function)
            if name in self.rules:
                try:
                    inspect.signature(function).bind(*RULES[name])
                except TypeError as error:
                    raise self.mistake(function, f"write def {name}({', '.join(RULES[name])})") from error
        called = self._reached(self.functions).globals
        for name in self.unused:
            if name not in called and (near := difflib.get_close_matches(name, FIRST_RULES, n=1)):
                raise self.mistake(self.functions[name], f"nothing calls {name}(); did you mean {near[0]}?")
        if not self.rules:
            raise InputError(f"{self.path} defines none of {', '.join(RULES)}")

    def _check_names(self, function: FunctionType) -> None:
        """Also on branches that the sample does not take. Numba would find these, but not say where."""
        known = function.__globals__.keys() | vars(builtins).keys()
        for step in own_code.instructions(function.__code__):
            line = (step.positions and step.positions.lineno) or function
            if step.opname == "LOAD_GLOBAL" and step.argval not in known:
                raise self.mistake(line, f"{step.argval} is not defined")
            if step.opname == "STORE_GLOBAL":
                raise self.mistake(line, f"declare {step.argval} in a class InstanceState, not as a global")

    def _raised(self, error: BaseException, context: str = "") -> InputError:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno or 1 for frame in frames if frame.filename == str(self.path)] or [1]
        if isinstance(error, DeclarationError):
            return self.mistake(lines[-1], str(error))
        if isinstance(error, AttributeError) and (owner := _VIEWS.get(type(error.obj))):
            fields = (RequestView if isinstance(error.obj, SixNumbers) else error.obj)._fields  # type: ignore[attr-defined]
            return self.mistake(lines[-1], f"{owner} has no {error.name}, only {', '.join(fields)}")
        if isinstance(error, AttributeError) and (kind := type(error.obj).__name__) in (PARAMS, *STATES):
            return self.mistake(
                lines[-1], f"declare {error.name} in a class {kind}, with a value to start from"
            )
        return self.mistake(lines[-1], f"{type(error).__name__}: {error}{context}")


def harmless_answer(name: str) -> float:
    """What stands in for a rule that has failed: it refuses no request, and holds back no step."""
    return {"admit": 1.0, "step_size": math.inf}.get(name, 0.0)


_NO_STATES = {kind: make_dataclass(kind, [], slots=True) for kind in STATES}


def _brief(view: Any) -> str:
    numbers = (f"{name}={value!r}" for name, value in view._asdict().items() if isinstance(value, Real | str))
    return f"{_VIEWS[type(view)]} with {', '.join(numbers)}"
