"""Finds and reads the experiments' files: the paper's, and the user's own."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from msgspec.structs import replace
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from analysis.pipeline.experiment import Experiment
from cascade.config.compose import checked, suggestion
from cascade.config.folders import CONF, config_folders
from cascade.config.schema import Config
from cascade.config.values import PATH_KEYS
from cascade.errors import TOO_DEEP, InputError

FOLDER = "experiments"


def papers_files() -> dict[str, Path]:
    """Return them by name. `main` is first, since the others share its simulations."""
    files = sorted((CONF / FOLDER).glob("[!.]*.yaml"), key=lambda file: (file.stem != "main", file.stem))
    return {file.stem: file for file in files}


def own_files(named: list[str]) -> dict[str, Path]:
    """Return by name the files in each of the user's config folders, and those that are `named`."""
    folders = [folder / FOLDER for folder in config_folders()]
    found = [
        file for folder in folders for ending in ("yaml", "yml") for file in folder.glob(f"[!.]*.{ending}")
    ]
    files = papers_files()
    for file in dict.fromkeys(path.expanduser().resolve() for path in [*sorted(found), *map(Path, named)]):
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", file.stem):
            raise InputError(f"{file}: name an experiment with letters, digits and _, starting with a letter")
        if (first := files.setdefault(file.stem, file)) != file and first.read_bytes() != file.read_bytes():
            raise InputError(f"{file} has the name of {first}; rename it")
    return {name: file for name, file in files.items() if name not in papers_files()}


def read_experiments(files: Mapping[str, Path], values: Mapping[str, Any]) -> dict[str, Experiment]:
    """Read each file. An interpolation in it, such as ${experiment.seeds}, reads `values`."""
    texts = "".join(
        file.read_text(encoding="utf-8", errors="replace") for file in files.values() if file.is_file()
    )
    # OmegaConf is slow to take a value in, so it gets only the sections that a file names.
    root, experiments = OmegaConf.create({key: values[key] for key in values if key in texts}), {}
    for name, file in files.items():
        with naming(file):
            root["_file"] = _load(file, file.read_bytes())
            content = OmegaConf.to_container(root["_file"], resolve=True, throw_on_missing=True)
            assert isinstance(content, dict)
            for key in map(str, content.keys() - set(Experiment.__struct_fields__)):
                raise InputError(f"unknown key {key!r}{suggestion(key, Experiment.__struct_fields__)}")
            experiments[name] = _with_paths(checked(content, Experiment), file.parent)
    return experiments


@contextmanager
def naming(file: Path) -> Iterator[None]:
    """Turn a mistake in an experiment into an InputError that names its file."""
    try:
        yield
    except RecursionError as error:
        raise InputError(f"{file}: {TOO_DEEP}") from error
    except (InputError, OSError, UnicodeError, OmegaConfBaseException, yaml.YAMLError) as error:
        reason = str(error).partition("\n    full_key")[0]
        raise InputError(f"{file}: {' '.join(reason.split())}") from error


@cache
def _load(file: Path, _content: bytes) -> DictConfig:
    if not isinstance(content := OmegaConf.load(file), DictConfig):
        raise InputError("expected keys such as grid, seeds and figures")
    return content


def _with_paths(experiment: Experiment, folder: Path) -> Experiment:
    """Look for each file that it names beside it, and failing that in the working folder."""

    def beside(path: str) -> str:
        return str(folder / path) if (folder / path).is_file() else path

    def found(key: str, value: Any) -> Any:
        if isinstance(value, dict):
            is_section = key in Config.__struct_fields__
            return {
                name: found(f"{key}.{name}" if is_section else name, each) for name, each in value.items()
            }
        if isinstance(value, list):
            return [found(key, each) for each in value]
        is_path = isinstance(value, str) and (key in PATH_KEYS or (key == "policy" and value.endswith(".py")))
        return beside(value) if is_path else value

    figures = {
        name: replace(figure, file=figure.file and beside(figure.file))
        for name, figure in experiment.figures.items()
    }
    grid, common = found("", experiment.grid), found("", experiment.common)
    return replace(experiment, grid=grid, common=common, figures=figures)
