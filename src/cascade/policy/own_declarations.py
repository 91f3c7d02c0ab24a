"""What a policy file declares beside its rules: parameters and states."""

import ast
from collections import namedtuple
from collections.abc import Mapping
from dataclasses import field, make_dataclass
from numbers import Real
from typing import Any

PARAMS = "Params"
# Each class of state, and the attribute by which a rule reaches it.
STATES = {
    "RequestState": "state",
    "TenantState": "tenant_state",
    "SessionState": "session_state",
    "InstanceState": "state",
}


class DeclarationError(ValueError):
    pass


def declaring_classes(tree: ast.Module) -> dict[str, ast.ClassDef]:
    """A class with a base, such as a NamedTuple, is the file's own business whatever its name."""
    return {
        node.name: node
        for node in tree.body
        if isinstance(node, ast.ClassDef) and node.name in (PARAMS, *STATES) and not node.bases
    }


def params_of(declared: type, given: Mapping[str, Any]) -> Any:
    """Return the parameters as a named tuple, which compiled code takes as a constant."""
    values = _defaults(declared)
    for name, value in given.items():
        if name not in values:
            raise DeclarationError(f"policy.params.{name} is not among its parameters: {', '.join(values)}")
        values[name] = _like(values[name], value, f"policy.params.{name}")
    values = {name: tuple(value) if isinstance(value, list) else value for name, value in values.items()}
    return namedtuple(PARAMS, values)(**values)


def state_class(declared: type) -> type:
    """Return a class whose instances start with the declared values, and can have no others."""
    fields = []
    for name, value in _defaults(declared).items():
        if type(value) not in (int, float, bool):
            raise DeclarationError(f"{declared.__name__}.{name} must be a number, True or False")
        value = float(value) if declared.__annotations__.get(name) in (float, "float") else value
        if type(value) is int and not -(2**63) <= value < 2**63:
            raise DeclarationError(f"{declared.__name__}.{name} cannot hold an integer past 64 bits")
        fields.append((name, type(value), field(default=value)))
    return make_dataclass(declared.__name__, fields, slots=True)


def _defaults(declared: type) -> dict[str, Any]:
    values = {name: value for name, value in vars(declared).items() if not name.startswith("__")}
    for name in declared.__annotations__.keys() - values.keys():
        raise DeclarationError(f"{declared.__name__}.{name} needs a value to start from")
    return values


def _like(default: Any, value: Any, key: str) -> Any:
    if isinstance(default, tuple | list) and isinstance(value, tuple | list):
        items = [_like(default[0], each, key) if default else each for each in value]
        # Compiled code can index a tuple only if its items are of one type.
        return tuple(map(float, items) if set(map(type, items)) == {int, float} else items)
    if type(default) is type(value):
        return value
    if all(isinstance(each, Real) and not isinstance(each, bool) for each in (default, value)):
        return float(value)
    raise DeclarationError(f"{key} must be like its default, {default!r}, and is {value!r}")
