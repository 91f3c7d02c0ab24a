"""The software that a result was made with."""

import platform
from functools import cache
from importlib.metadata import version
from typing import Any

from cascade.files import source_digest

_PACKAGES = ("cascade-serving", "aiconfigurator-core", "numba", "numpy", "pyarrow", "scikit-learn")


@cache
def versions() -> dict[str, Any]:
    return {
        "source": source_digest("cascade", "profiling", "analysis"),
        "python": platform.python_version(),
        **{package: version(package) for package in _PACKAGES},
    }
