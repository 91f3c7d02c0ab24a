"""The software that a result was made with."""

import platform
from functools import cache
from typing import Any

from cascade.installed import version
from cascade.source import code_digest

_PACKAGES = ("cascade-serving", "aiconfigurator-core", "numba", "numpy", "pyarrow", "scikit-learn")


@cache
def versions() -> dict[str, Any]:
    return {
        "source": code_digest("cascade.api"),
        "python": platform.python_version(),
        **{package: version(package) for package in _PACKAGES},
    }
