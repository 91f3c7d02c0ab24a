"""The versions of installed packages."""

import os
import sys
from contextlib import suppress
from functools import cache


@cache
def version(package: str) -> str:
    """Return what `importlib.metadata.version` does, at a small part of the cost of importing that module.

    Installers record a package in a folder called NAME-VERSION.dist-info.
    """
    start, end = f"{package.replace('-', '_')}-", ".dist-info"
    for folder in sys.path:
        for name in _names_in(folder):
            if name.startswith(start) and name.endswith(end):
                return name[len(start) : -len(end)]
    from importlib import metadata  # it knows the other kinds of record

    return metadata.version(package)


@cache
def _names_in(folder: str) -> list[str]:
    with suppress(OSError):
        return os.listdir(folder or ".")  # noqa: PTH208
    return []
