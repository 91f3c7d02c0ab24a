"""Makes compiled rules raise wherever machine arithmetic would not give Python's answer.

Python's integers never overflow, an integer to a negative power is a fraction, and `math` raises where C gives NaN
or infinity. Numba would also cut a float short to store it in an integer. Each guard here does nothing in Python,
and has a compiled form that checks.
"""

import ast
import ctypes
import math
import operator
from collections.abc import Callable
from copy import deepcopy
from itertools import count
from typing import Any

from numba import types
from numba.core.errors import TypingError
from numba.extending import overload

_OPERATORS = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Pow: "pow",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
}
_MAY_RAISE = {
    *("sqrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "pow", "gamma", "lgamma", "ldexp"),
    *("fmod", "sin", "cos", "tan", "asin", "acos", "sinh", "cosh", "acosh", "atanh"),
}
_GIVE_INTEGERS = {"int", "round", "floor", "ceil", "trunc"}
_LIMIT = 2.0**63 - 2.0**11
_WIDTHS = {types.Boolean: 0, types.Integer: 1, types.Float: 2}  # each can hold those before it
_PREFIX = "_cascade_"
_check_signals = ctypes.CFUNCTYPE(ctypes.c_int)(("PyErr_CheckSignals", ctypes.pythonapi))
pending_error = ctypes.CFUNCTYPE(ctypes.c_ssize_t)(("PyErr_Occurred", ctypes.pythonapi))


def rewrite(tree: ast.Module, names: dict[str, Any]) -> None:
    """Put the guards into a policy file."""
    _Guards(tree).visit(tree)
    names.update({f"{_PREFIX}{name}": guard for name, guard in _GUARDS.items()})


class _Guards(ast.NodeTransformer):
    def __init__(self, tree: ast.Module) -> None:
        nodes, self._numbers = list(ast.walk(tree)), count()
        self._own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
        self._imported = {
            node.asname or node.name: node.name for node in nodes if isinstance(node, ast.alias)
        }

    def visit_MatchValue(self, node: ast.MatchValue) -> ast.AST:
        return node  # a pattern can hold no call

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        name = _OPERATORS.get(type(node.op))
        return _guard(name, node, node.left, node.right) if name else node

    def visit_AugAssign(self, node: ast.AugAssign) -> list[ast.stmt]:
        self.generic_visit(node)
        name, target = _OPERATORS.get(type(node.op)), node.target
        # The target will be read and then written, so no call may be left in it.
        before: list[ast.stmt] = []
        if isinstance(target, ast.Attribute):
            target.value = self._hold(target.value, before)
        elif not name or any(isinstance(each, ast.Call) for each in ast.walk(target)):
            return [node]
        read = deepcopy(target)
        read.ctx = ast.Load()
        value = _guard(f"i{name}", node, read, node.value) if name else ast.BinOp(read, node.op, node.value)
        return [ast.copy_location(each, node) for each in (*before, *self._store(target, value))]

    def visit_Assign(self, node: ast.Assign | ast.AnnAssign) -> list[ast.stmt]:
        self.generic_visit(node)
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        if not (node.value and any(map(_has_attribute, targets))):
            return [node]
        statements: list[ast.stmt] = []
        value = self._hold(node.value, statements)
        for target in targets:
            statements += self._store(target, value)
        return [ast.copy_location(each, node) for each in statements]

    visit_AnnAssign = visit_Assign

    def _store(self, target: ast.expr, value: ast.expr) -> list[ast.stmt]:
        """Assign, and check each attribute that is set against what it was given."""
        statements: list[ast.stmt] = []
        if isinstance(target, ast.Attribute):
            value, target.value = self._hold(value, statements), self._hold(target.value, statements)
            check = _guard("stored", target, ast.Attribute(target.value, target.attr, ast.Load()), value)
            return [*statements, ast.Assign([target], value), ast.Expr(check)]
        if isinstance(target, ast.Tuple | ast.List) and not any(
            isinstance(e, ast.Starred) for e in target.elts
        ):
            names = [f"{_PREFIX}{next(self._numbers)}" for _ in target.elts]
            statements = [
                ast.Assign([ast.Tuple([ast.Name(n, ast.Store()) for n in names], ast.Store())], value)
            ]
            for each, name in zip(target.elts, names, strict=True):
                statements += self._store(each, ast.Name(name, ast.Load()))
            return statements
        return [ast.Assign([target], value)]

    def _hold(self, value: ast.expr, statements: list[ast.stmt]) -> ast.expr:
        """Add a statement that puts the value into a new variable, and return that."""
        name = f"{_PREFIX}{next(self._numbers)}"
        statements.append(ast.Assign([ast.Name(name, ast.Store())], value))
        return ast.Name(name, ast.Load())

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        is_bare = isinstance(node.func, ast.Name)
        name = getattr(node.func, "id" if is_bare else "attr", "")
        if isinstance(node.func, ast.Attribute) and name in ("index", "count"):
            # Numba has neither for a constant tuple of strings, until it has passed through a function.
            node.func.value = _guard("finite", node, node.func.value)
        if is_bare and name in self._own:
            return node
        if is_bare and name in self._imported:
            name = self._imported[name]
        elif is_bare and name == "pow" and len(node.args) == 2:
            return _guard("pow", node, *node.args)
        if name in _GIVE_INTEGERS and len(node.args) == 1:
            node.args = [_guard("small", node, *node.args)]
        return _guard("finite", node, node) if name in _MAY_RAISE else node

    def visit_While(self, node: ast.While | ast.For) -> ast.AST:
        self.generic_visit(node)
        node.body.insert(0, ast.copy_location(ast.Expr(_guard("stop_if_interrupted", node)), node))
        return node

    visit_For = visit_While


def _has_attribute(target: ast.expr) -> bool:
    return any(isinstance(each, ast.Attribute) for each in ast.walk(target))


def _guard(name: str, where: ast.AST, *arguments: ast.expr) -> ast.expr:
    return ast.copy_location(ast.Call(ast.Name(f"{_PREFIX}{name}", ast.Load()), list(arguments), []), where)


def _guarded_operator(name: str, plain: str) -> Callable[[Any, Any], Any]:
    apply, apply_plain = getattr(operator, name), getattr(operator, plain)

    def guard(a: Any, b: Any) -> Any:
        return apply(a, b)

    def shift(a: Any, b: Any) -> Any:
        if not 0 <= b < 63 or (plain == "lshift" and abs(a * 2.0**b) > _LIMIT):
            raise ArithmeticError
        return apply(a, b)

    def on_integers(a: Any, b: Any) -> Any:
        if abs(apply_plain(a * 1.0, b * 1.0)) > _LIMIT or (plain == "pow" and b < 0):
            raise ArithmeticError
        return apply(a, b)

    def power(a: Any, b: Any) -> Any:
        value = apply_plain(a * 1.0, b * 1.0)
        if not math.isfinite(value) and math.isfinite(a * 1.0) and math.isfinite(b * 1.0):
            raise ArithmeticError
        return value

    def compiled(a: Any, b: Any) -> Any:
        if all(isinstance(each, types.Integer) for each in (a, b)):
            return shift if plain.endswith("shift") else on_integers
        is_scalar = all(isinstance(each, types.Number) for each in (a, b))
        return power if plain == "pow" and is_scalar else lambda a, b: apply(a, b)

    overload(guard, strict=False)(compiled)
    return guard


def _guarded_float(limit: float) -> Callable[[Any], Any]:
    def guard(value: Any) -> Any:
        return value

    def checked(value: Any) -> Any:
        if not abs(value) < limit:
            raise ArithmeticError
        return value

    overload(guard, strict=False)(
        lambda value: checked if isinstance(value, types.Float) else lambda value: value
    )
    return guard


def _stored(field: Any, value: Any) -> None:
    """Follows each assignment to an attribute. The compiled form checks the two types, and so costs nothing."""


def _compiled_stored(field: Any, value: Any) -> Callable[[Any, Any], None]:
    if _WIDTHS.get(type(types.unliteral(value)), 0) > _WIDTHS.get(type(field), 2):
        raise TypingError(
            f"a state that starts as {field} cannot hold {value}; for a float, start it from 0.0"
        )
    return lambda field, value: None


overload(_stored, strict=False)(_compiled_stored)


def _stop_if_interrupted() -> None:
    """Each of a rule's loops calls this. Python itself notices Ctrl-C, so only the compiled form has work."""


def _compiled_stop_if_interrupted() -> Callable[[], None]:
    def stop() -> None:
        # The KeyboardInterrupt stays pending, and Python raises it when the engine next returns.
        if pending_error() or _check_signals():
            raise RuntimeError

    return stop


overload(_stop_if_interrupted)(_compiled_stop_if_interrupted)
_GUARDS: dict[str, Callable[..., Any]] = {
    **{
        name: _guarded_operator(name, plain) for plain in _OPERATORS.values() for name in (plain, f"i{plain}")
    },
    "finite": _guarded_float(math.inf),
    "small": _guarded_float(_LIMIT),
    "stored": _stored,
    "stop_if_interrupted": _stop_if_interrupted,
}
