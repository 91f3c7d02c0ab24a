"""Compiles a policy file apart from the engine, which calls its rules by address and so is not compiled again."""

import ctypes
import inspect
import math
import re
from collections.abc import Callable
from dataclasses import asdict
from itertools import count
from typing import Any

import numba
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload, register_jitable

from cascade.errors import InputError
from cascade.policy import own, own_hash, step_model
from cascade.policy.own_file import FIRST_RULES, ROUTING_RULES, RULES, PolicyFile, SixNumbers
from cascade.sim import observed, own_views
from cascade.sim.numba_types import address_of, at_address
from cascade.sim.own_arithmetic import pending_error
from cascade.sim.own_views import Name, candidate_view, instance_view, request_view, route_view
from cascade.sim.records import Record, Table, dtype_of
from cascade.sim.state import Instance, Request, Sim

# Each table of states in a host, and the class that declares its fields.
STATE_TABLES = {
    "request_states": "RequestState",
    "tenant_states": "TenantState",
    "session_states": "SessionState",
    "instance_states": "InstanceState",
}
# Of a rule's place among RULES, the host's address, the row of a request or an instance, and the rule's number.
Fallback = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_int64, ctypes.c_int64, ctypes.c_int64, ctypes.c_double)
_REQUEST_BYTES, _INSTANCE_BYTES = dtype_of(Request).itemsize, dtype_of(Instance).itemsize
_files = count()


class CompiledFile:
    """Where a compiled rule fails, it calls `fallback`, which can ask the rule again in Python."""

    def __init__(self, file: PolicyFile, fallback: Any) -> None:
        self.file = file
        module = {"__module__": f"policy_file_{next(_files)}"}  # Numba tells types apart by their names
        self.records: dict[str, Any] = {}
        for table, kind in STATE_TABLES.items():
            defaults = asdict(file.new_state(kind)) or {"nothing": False}
            fields = {name: type(value) for name, value in defaults.items()}
            self.records[table] = type(kind, (Record,), module | defaults | {"__annotations__": fields})
        table_of: Any = Table
        fields = {"sim": Sim, "classes": Table[Name], "tenants": Table[Name]}
        fields |= {table: table_of[record] for table, record in self.records.items()}
        self.host: Any = type("Host", (), module | {"__annotations__": fields})
        for function in dict.fromkeys(file.functions.values()):
            register_jitable(boundscheck=True)(function)
        self.has_effects = {name: file.has_effects(name) for name in file.rules}
        self.functions = {name: self._compile(name, fallback) for name in file.rules}

    def _compile(self, name: str, fallback: Any) -> Any:
        host_at, call, place = at_address(self.host), self._caller(name), list(RULES).index(name)
        is_instance = name == "step_size"

        def entry(address: int, subject: int, value: float) -> float:
            host = host_at(address)
            if is_instance:
                row = (subject - address_of(host.sim.instances[0])) // _INSTANCE_BYTES
            else:
                row = (subject - address_of(host.sim.requests[0])) // _REQUEST_BYTES
            try:
                answer = call(host, row, value)
            except Exception:
                answer = math.nan
            if not math.isnan(answer):
                return answer
            return 1.0 if pending_error() else float(fallback(place, address, row, value))

        try:
            return numba.cfunc("f8(i8, i8, f8)")(entry)
        except Exception as error:  # Numba's errors have no one base class
            raise self._uncompilable(name, str(error)) from error

    def _caller(self, name: str) -> Callable[[Any, int, float], float]:
        """Return a function that builds the rule's arguments and calls it."""
        rule: Any = self.file.rules[name]
        view: Any = _six_numbers if self.file.takes_six_numbers and name in FIRST_RULES else request_view
        call: Any
        if name == "step_size":
            call = lambda host, row, value: rule(instance_view(host, host.sim.instances[row]), value)  # noqa: E731
        elif name in ROUTING_RULES:
            call = lambda host, r, value: rule(route_view(host, r), candidate_view(host, int(value)))  # noqa: E731
        elif len(RULES[name]) == 2:
            call = lambda host, r, value: rule(view(host, r), value)  # noqa: E731
        else:
            call = lambda host, r, _: rule(view(host, r))  # noqa: E731
        call = register_jitable(call)

        def tell(host: Any, row: int, value: float) -> float:
            call(host, row, value)
            return 0.0

        def ask(host: Any, row: int, value: float) -> float:
            return float(call(host, row, value) + 0.0)

        compiled: Callable[[Any, int, float], float] = register_jitable(
            tell if name.startswith("on_") else ask
        )
        return compiled

    def _uncompilable(self, name: str, message: str) -> InputError:
        message = re.sub(r"\x1b\[[0-9;]*m", "", message)
        line = re.search(rf'{re.escape(self.file.path.name)}(?:", line | \()(\d+)', message)
        reasons = re.findall(
            r"(?:Failed in nopython mode pipeline.*\n|Error: (?!Failed))\s*(?!\s|Failed)(.+)", message
        )
        reason = (reasons or message.splitlines())[-1 if reasons else 0].strip()
        reason = re.sub(r" of type (\w+View)\(.*", r" of a \1", reason.replace("SixNumbers", "RequestView"))
        where = int(line[1]) if line else self.file.rules[name]
        return self.file.mistake(where, f"Numba cannot compile this for the simulator. {reason}")


@register_jitable
def _six_numbers(host: Any, r: int) -> Any:
    each = host.sim.requests[r]
    return SixNumbers(
        each.arrival_s,
        each.deadline_s,
        each.latest_start_s,
        each.input_tokens,
        each.reusable_tokens,
        each.tier,
    )


@intrinsic
def _string_at(_: Any, address: Any, length: Any, width: Any) -> Any:
    """A string that does not own its characters, as Numba's constant strings do not."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        string = cgutils.create_struct_proxy(types.unicode_type)(context, builder)
        string.data, string.length = builder.inttoptr(arguments[0], string.data.type), arguments[1]
        string.kind, string.hash = builder.trunc(arguments[2], string.kind.type), string.hash.type(-1)
        return string._getvalue()

    return types.unicode_type(types.int64, types.int64, types.int64), generate


def _without_strings(value: Any) -> Callable[[Any], Any]:
    if isinstance(value, types.BaseTuple) and len(value):
        # A tuple's items may differ in type, so no loop can go over them.
        return lambda value: (own_hash.without_strings(value[0]), *own_hash.without_strings(value[1:]))
    is_string = isinstance(value, types.UnicodeType | types.UnicodeCharSeq)
    return (lambda value: own_hash.number_of(str(value))) if is_string else lambda value: value


register_jitable(own_hash.stable_hash)
register_jitable(own_hash.number_of)
overload(own_hash.without_strings, strict=False)(_without_strings)
overload(own_views.text, strict=False)(
    lambda name: lambda name: _string_at(name.address, name.length, name.width)
)
for _module in (own, step_model, observed, own_views):
    for _function in filter(inspect.isfunction, vars(_module).values()):
        if _function.__module__ == _module.__name__ and _function is not own_views.text:
            # Once a view is inlined, the fields that a rule does not read cost nothing.
            register_jitable(forceinline=_module is own_views)(_function)
