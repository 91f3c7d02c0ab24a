"""Where config files are looked for: the package's conf/, then the user's own folders."""

import glob
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path

from cascade.errors import InputError

_PACKAGE = Path(__file__).parent.parent
# A wheel carries conf/ inside the package, and a checkout keeps it at the top.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent.parent / "conf"
STARTER = _PACKAGE / "config/starter"  # the user's conf/, as `cascade init` lays it out

_given: ContextVar[tuple[Path | str, ...]] = ContextVar("config_dirs", default=())


def config_folders() -> list[Path]:
    """Return the package's folder, those of `--config-dir` and $CASCADE_CONFIG_DIR, and ./conf, each once.

    Of two files with one name the first is read, as in Hydra, so no folder can change what a built-in name means.
    """
    named = [*_given.get(), *filter(None, os.environ.get("CASCADE_CONFIG_DIR", "").split(os.pathsep))]
    folders = [Path(name).expanduser() for name in named]
    for folder in folders:
        if not folder.is_dir():
            raise InputError(f"the config folder {folder} does not exist")
    return list(dict.fromkeys(each.resolve() for each in (CONF, *folders, Path("conf")) if each.is_dir()))


@contextmanager
def config_dirs(folders: Iterable[Path | str]) -> Iterator[None]:
    """Look in these folders too, until the block ends."""
    token = _given.set((*folders, *_given.get()))
    try:
        yield
    finally:
        _given.reset(token)


def split_config_dirs(arguments: Iterable[str]) -> tuple[list[str], list[str]]:
    """Return the folders that Hydra's `--config-dir DIR`, `--config-dir=DIR` or `-cd DIR` name, and the rest."""
    folders, rest, words = [], [], iter(arguments)
    for word in words:
        flag, equals, folder = word.partition("=")
        if flag not in ("--config-dir", "-cd"):
            rest.append(word)
        elif folder := folder if equals else next(words, ""):
            folders.append(folder)
        else:
            raise InputError(f"{flag} needs a folder")
    return folders, rest


def warn_of_unread_files() -> None:
    """Say, once, which of the user's files have the name of an earlier one, and differ from it."""
    first: dict[str, Path] = {}
    for folder in config_folders():
        for name in yaml_names(folder):
            with suppress(OSError):
                read = first.setdefault(name, path := folder / name)
                if read != path and read.read_bytes() != path.read_bytes():
                    _warn_once(f"{path} is not read, since {read} has that name; give it another.")


@cache
def _warn_once(message: str) -> None:
    logging.getLogger("cascade").warning(message)


def yaml_names(folder: Path, pattern: str = "**/*") -> list[str]:
    """Unlike pathlib's, this glob skips editors' hidden files, and follows links to folders as Hydra does."""
    return glob.glob(f"{pattern}.yaml", root_dir=folder, recursive=True)  # noqa: PTH207


def config_files(group: str) -> dict[str, Path]:
    """Return the file that each name in a group stands for, such as "fcfs" in "policy", in order of the names."""
    files = {
        Path(name).stem: folder / group / name
        for folder in reversed(config_folders())
        for name in yaml_names(folder / group, "*")
    }
    return {name: files[name] for name in sorted(files) if name != "base"}


def built_in(group: str) -> list[str]:
    """Return the names in a group that come with the package."""
    return [file.stem for file in (CONF / group).glob("*.yaml") if file.stem != "base"]


def is_group(key: str) -> bool:
    return key.isidentifier() and any((folder / key).is_dir() for folder in config_folders())
