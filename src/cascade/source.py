"""Digests of the project's own source, so that an edit outdates just the caches and jobs that it can affect.

Every simulation starts by asking for these, so imports are found by a text search, and nothing is parsed or run.
For the same reason paths are strings: pathlib would take a third of the time.
"""

# ruff: noqa: PTH120, PTH123, PTH207

import glob
import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

PACKAGES = ("cascade", "profiling", "analysis")

_ROOT = os.path.dirname(os.path.dirname(__file__))
_FROM_IMPORT = re.compile(rf"from (?=\.|{'|'.join(PACKAGES)})(\.*)([\w.]*) import (\((?:#.*|[^)])*\)|.*)")
_PLAIN_IMPORT = re.compile(r"import (?<!\S import )(.*)")
_TYPE_CHECKING_BLOCK = re.compile(r"(?m)\nif TYPE_CHECKING:.*(?:\n(?:[ \t].*)?$)*")


class _Module(NamedTuple):
    digest: str  # of its own text and templates
    imports: set[str]


@cache
def code_digest(*modules: str) -> str:
    """Return a short name for the source of `imported_modules(*modules)`, and of the templates that they name."""
    return _digest(f"{module} {_scan(module).digest}".encode() for module in imported_modules(*modules))


@cache
def project_digest() -> str:
    """Return a short name for all of the project's source and templates."""
    files = [file for top in PACKAGES for file in glob.glob(f"{top}/**/*.py", root_dir=_ROOT, recursive=True)]
    modules = (file.removesuffix(".py").removesuffix("/__init__").replace("/", ".") for file in files)
    return code_digest(*filter(_file, modules))


def imported_modules(*modules: str) -> list[str]:
    """Return these modules and all of the project's that they import, directly or not, in sorted order.

    That includes imports inside functions, and the packages above each module. It leaves out imports
    under a top-level `if TYPE_CHECKING`, and modules that are loaded by a name in a string.
    """
    found, waiting = set(), list(modules)
    while waiting:
        if (module := waiting.pop()) not in found:
            found.add(module)
            waiting += _scan(module).imports
    return sorted(found)


@cache
def _scan(module: str) -> _Module:
    if not (file := _file(module)):
        raise ModuleNotFoundError(f"the project has no module {module!r}")
    content, parent = _read(file), module.rpartition(".")[0]
    text = content.decode()
    names = _names_imported(text, module if _is_package(module) else parent)
    digest = _digest([content, *map(_read, _templates(text, os.path.dirname(file)))])
    return _Module(digest, set(filter(_file, (parent, *names))))


def _names_imported(text: str, package: str) -> Iterator[str]:
    """Yield each imported name that may be a module. `package` is where relative imports start."""
    if "TYPE_CHECKING" in text:
        text = _TYPE_CHECKING_BLOCK.sub("", text)
    for dots, source, names in _FROM_IMPORT.findall(text):
        if dots:
            source = f"{package.rsplit('.', len(dots) - 1)[0]}.{source}".rstrip(".")
        yield source
        if _is_package(source):
            yield from (f"{source}.{name}" for name in re.findall(r"\w+", names))
    yield from " ".join(_PLAIN_IMPORT.findall(text)).replace(",", " ").split()


def _templates(text: str, folder: str) -> list[str]:
    """Return the templates in `folder` whose names are in `text`."""
    names = sorted(glob.glob("*.jinja", root_dir=folder)) if ".jinja" in text else []
    return [f"{folder}/{name}" for name in names if name in text]


@cache
def _file(module: str) -> str | None:
    if module.partition(".")[0] not in PACKAGES:
        return None
    stem = f"{_ROOT}/{module.replace('.', '/')}"
    return next(filter(os.path.isfile, (f"{stem}.py", f"{stem}/__init__.py")), None)


def _is_package(module: str) -> bool:
    return (_file(module) or "").endswith("/__init__.py")


def _read(file: str) -> bytes:
    with open(file, "rb", buffering=0) as stream:
        return stream.read()


def _digest(parts: Iterable[bytes]) -> str:
    return hashlib.blake2b(b"\0".join(parts), digest_size=8).hexdigest()
