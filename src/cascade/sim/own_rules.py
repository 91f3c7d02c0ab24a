"""A policy file in one run of the engine: its compiled rules, their states, and Python's answers where those fail."""

import ast
import random
from collections.abc import Sequence
from functools import cache
from types import SimpleNamespace
from typing import Any
from weakref import WeakValueDictionary

import msgspec
import numpy as np
from numba import _helperlib

from cascade.config.schema import PolicyConfig
from cascade.errors import InputError
from cascade.policy.own import OwnRules
from cascade.policy.own_file import ROUTING_RULES, RULES, PolicyFile, harmless_answer
from cascade.sim import own_arithmetic, own_unset, own_views
from cascade.sim.native import header_dtype, header_of
from cascade.sim.own_compiler import STATE_TABLES, CompiledFile, Fallback
from cascade.sim.own_views import CODECS, Name
from cascade.sim.records import Table, table
from cascade.sim.state import Sim
from cascade.traces.trace import Trace

_runs: "WeakValueDictionary[int, FileRules]" = WeakValueDictionary()  # by the address of the host


class FileRules:
    """Give `rules` to the engine's state, and then `attach` that state."""

    def __init__(self, policy: PolicyConfig, seed: int) -> None:
        assert policy.path
        file = PolicyFile(policy.path, policy.params, seed)
        if policy.checksum != file.checksum:
            raise InputError(f"{policy.path} has changed since this run was set up")
        self._seed, self._mistakes = seed, list[InputError]()
        self._compiled = _compile(
            policy.path, policy.checksum, msgspec.json.encode(policy.params), seed * file.draws
        )
        self._header = np.zeros((), header_dtype(self._compiled.host))
        addresses: dict[str, Any] = {name: _Rule.of(self, name) for name in file.rules}
        self.rules = OwnRules(
            **addresses,
            keys_change=file.keys_change,
            has_session_state="SessionState" in file.states,
            host=self._header.ctypes.data,
        )
        _runs[self.rules.host] = self

    def attach(self, sim: Sim, trace: Trace) -> None:
        rows = {
            "request_states": len(sim.requests) * (2 if sim.router.prefillers else 1),
            "tenant_states": len(sim.tenants.rows),
            "session_states": max(len(sim.conversations.rows), 1),
            "instance_states": 2 * len(sim.instances),
        }
        self._texts: list[Any] = []
        self._host = SimpleNamespace(
            sim=sim,
            classes=self._names(trace.classes),
            tenants=self._names(trace.classes if trace.tenant_id is None else trace.tenants),
            **{name: table(record, rows[name]) for name, record in self._compiled.records.items()},
        )
        self._header[...] = header_of(self._host, self._compiled.host)
        if self._compiled.file.draws:
            self._compiled.file.seed(self._seed)
            _share_generators()

    def raise_mistake(self) -> None:
        """Compiled code cannot raise, so the first mistake of a run waits here."""
        if self._mistakes:
            raise self._mistakes[0]

    def in_python(self, name: str, row: int, value: float) -> float:
        """Ask a rule on the engine's values in Python's own types."""
        if self._mistakes:
            return harmless_answer(name)
        file, host = self._compiled.file, SimpleNamespace(**vars(self._host))
        for each in STATE_TABLES:
            setattr(host, each, _PlainStates(getattr(host, each)))
        view: Any
        second: Any = value
        if name == "step_size":
            view = own_views.instance_view(host, host.sim.instances[row])
        elif name in ROUTING_RULES:
            view, second = own_views.route_view(host, row), own_views.candidate_view(host, int(value))
        else:
            view = own_views.request_view(host, row)
        return file.guarded(name, self._mistakes.append)(_plain(view), _plain(second))

    def after_failure(self, name: str, row: int, value: float) -> float:
        """The compiled rule may have changed a state or drawn a number before it failed, and Python would again."""
        file, answer = self._compiled.file, self.in_python(name, row, value)
        if not self._mistakes and self._compiled.has_effects[name]:
            reason = (
                "an integer passed 64 bits or had a negative power, a function gave infinity, "
                "or a variable was unset"
            )
            self._mistakes.append(
                file.mistake(file.rules[name], f"compiled, {name}() may differ from Python: {reason}")
            )
        return answer

    def _names(self, names: Sequence[str]) -> Table[Name]:
        lengths = np.array([len(name) for name in names])
        greatest = [max(name, default="") for name in names]
        widths = [1 if each <= "\xff" else 2 if each <= "\uffff" else 4 for each in greatest]
        stored = [
            name.encode(CODECS[width], "surrogatepass") for name, width in zip(names, widths, strict=True)
        ]
        self._texts.append(texts := np.array(stored, f"S{4 * lengths.max(initial=1)}"))
        addresses = texts.ctypes.data + texts.itemsize * np.arange(len(texts))
        return table(Name, len(texts), address=addresses, length=lengths, width=np.array(widths))


class _Rule(int):
    """An address to the compiled engine, and a function to the uncompiled one."""

    host: int
    name: str

    @classmethod
    def of(cls, run: FileRules, name: str) -> "_Rule":
        rule = cls(run._compiled.functions[name].address)
        rule.host, rule.name = run._header.ctypes.data, name
        return rule

    def __call__(self, subject: Any, value: float) -> float:
        rows = subject.base
        offset = subject.__array_interface__["data"][0] - rows.ctypes.data
        return _runs[self.host].in_python(self.name, offset // rows.itemsize, value)


class _PlainStates:
    """A table of states, as a rule in Python is shown it."""

    def __init__(self, rows: Any) -> None:
        self._rows = rows

    def __getitem__(self, row: int) -> "_PlainState":
        return _PlainState(self._rows[row])


class _PlainState:
    """Writes straight to its row, so that a value that does not fit raises at the rule's own line."""

    def __init__(self, row: Any) -> None:
        vars(self)["_PlainState__row"] = row  # mangled, so that it hides no state

    def __getattr__(self, name: str) -> Any:
        return self.__row[name].item()

    def __setattr__(self, name: str, value: Any) -> None:
        try:
            self.__row[name] = value
        except OverflowError:
            raise OverflowError(f"the state {name} cannot hold an integer past 64 bits") from None


@cache
def _compile(path: str, checksum: str, params: bytes, seed: int) -> CompiledFile:
    """Parameters are constants to the compiler, as is whatever the file draws when it is read."""
    return CompiledFile(PolicyFile(path, msgspec.json.decode(params), seed, _add_checks), _fall_back)


def _add_checks(tree: ast.Module, names: dict[str, Any]) -> None:
    own_unset.rewrite(tree, names)
    own_arithmetic.rewrite(tree, names)


def _ask_python(place: int, host: int, row: int, value: float) -> float:
    return _runs[host].after_failure(list(RULES)[place], row, value)


_fall_back = Fallback(_ask_python)


def _plain(value: Any) -> Any:
    """NumPy's integers overflow as compiled ones do."""
    if isinstance(value, np.record):  # the step model
        return SimpleNamespace(**{name: value[name].tolist() for name in value.dtype.names or ()})
    if isinstance(value, tuple):
        return type(value)(*map(_plain, value))
    return value.item() if isinstance(value, np.generic) else value


def _share_generators() -> None:
    """Start Numba's own two generators where Python's and NumPy's stand, so that all draw the same numbers."""
    helpers: Any = _helperlib
    *words, index = random.getstate()[1]
    helpers.rnd_set_state(helpers.rnd_get_py_state_ptr(), (index, words))
    state: Any = np.random.get_state()  # noqa: NPY002
    helpers.rnd_set_state(helpers.rnd_get_np_state_ptr(), (state[2], state[1].tolist()))
