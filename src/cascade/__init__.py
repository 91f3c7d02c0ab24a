"""SLO-aware LLM serving. The names in `__all__` are the whole Python interface."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cascade.api import simulate, sweep
    from cascade.errors import InputError
    from cascade.results.result import Result

__all__ = ["InputError", "Result", "simulate", "sweep"]

# Loaded on first use, so that importing cascade.policy stays light.
_HOMES = {
    "InputError": "cascade.errors",
    "Result": "cascade.results.result",
    "simulate": "cascade.api",
    "sweep": "cascade.api",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'cascade' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
