"""Digests of the project's own source, so that an edit outdates just the caches and jobs that it can affect.

Every simulation starts by asking for these, so imports are found by a text search, and nothing is parsed or run.
"""

import hashlib
import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

PACKAGES = ("cascade", "profiling", "analysis")

_ROOT = Path(__file__).parent.parent
_FROM_IMPORT = re.compile(r"from (\.*)([\w.]*) import (\((?:#.*|[^)])*\)|.*)")
_PLAIN_IMPORT = re.compile(r"import (?<!\S import )(.*)")
_TYPE_CHECKING_BLOCK = re.compile(r"\nif TYPE_CHECKING:.*(?:\n(?:[ \t].*)?$)*", re.MULTILINE)
_TEMPLATE = re.compile(r"([\w.]+\.jinja)\"")


@cache
def code_digest(*modules: str) -> str:
    """Return a short name for the source of `imported_modules(*modules)`, and of the templates that they name."""
    files = [_existing_file(module) for module in imported_modules(*modules)]
    return _files_digest([*files, *(template for file in files for template in _templates(file))])


@cache
def project_digest() -> str:
    """Return a short name for all of the project's source and templates."""
    files = [file for package in PACKAGES for file in (_ROOT / package).rglob("*")]
    return _files_digest(sorted(str(file) for file in files if file.suffix in (".py", ".jinja")))


def imported_modules(*modules: str) -> list[str]:
    """Return these modules and all of the project's that they import, directly or not, in sorted order.

    That includes imports inside functions, and the packages above each module. It leaves out imports
    under a top-level `if TYPE_CHECKING`, and modules that are loaded by a name in a string.
    """
    found, waiting = set(), list(modules)
    while waiting:
        if (module := waiting.pop()) not in found:
            found.add(module)
            waiting += _direct_imports(module)
    return sorted(found)


@cache
def _direct_imports(module: str) -> set[str]:
    file, parent = _existing_file(module), module.rpartition(".")[0]
    names = _names_imported(_text(file), module if _is_package(module) else parent)
    return {name for name in (parent, *names) if _file(name)}


def _names_imported(text: str, package: str) -> Iterator[str]:
    """Yield each name that may be a module. `package` is where relative imports start."""
    text = _TYPE_CHECKING_BLOCK.sub("", text)
    for dots, source, names in _FROM_IMPORT.findall(text):
        if dots:
            source = f"{package.rsplit('.', len(dots) - 1)[0]}.{source}".rstrip(".")
        yield source
        if _is_package(source):
            yield from (f"{source}.{name}" for name in re.findall(r"\w+", names))
    for names in _PLAIN_IMPORT.findall(text):
        yield from re.findall(r"[\w.]+", names)


def _templates(file: str) -> list[str]:
    names = _TEMPLATE.findall(_text(file)) if ".jinja" in _text(file) else []
    return [str(path) for name in names if (path := Path(file).with_name(name)).is_file()]


@cache
def _file(module: str) -> str | None:
    if module.partition(".")[0] not in PACKAGES:
        return None
    stem = f"{_ROOT}/{module.replace('.', '/')}"
    return next((file for file in (f"{stem}.py", f"{stem}/__init__.py") if Path(file).is_file()), None)


def _existing_file(module: str) -> str:
    if file := _file(module):
        return file
    raise ModuleNotFoundError(f"the project has no module {module!r}")


def _is_package(module: str) -> bool:
    return (_file(module) or "").endswith("/__init__.py")


@cache
def _text(file: str) -> str:
    return Path(file).read_bytes().decode()


def _files_digest(files: Iterable[str]) -> str:
    named = (f"{file.removeprefix(str(_ROOT))}\0{_text(file)}\0" for file in files)
    return hashlib.sha256("".join(named).encode()).hexdigest()[:16]
