"""What the user's own config files need beyond Hydra's merge: names, precedence over a preset, and checks."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

from hydra.core.default_element import ResultDefault
from omegaconf import DictConfig, OmegaConf

from cascade.config.schema import flatten
from cascade.errors import InputError

_NAMED_GROUPS = ("model", "hardware", "trace", "policy")


class _File(NamedTuple):
    name: str  # such as "policy/fcfs"
    path: Path
    is_own: bool
    values: dict[str, Any]  # under their full dotted keys


def apply_own_files(
    config: DictConfig, folders: Sequence[Path], merged: Sequence[ResultDefault], overrides: Sequence[str]
) -> None:
    """Amend `config`, which Hydra made by merging those files in order and then applying the overrides."""
    files = list(_read(folders, merged))
    given = [override.partition("=")[0].lstrip("+~") for override in overrides]
    given = [key for key in given if key not in _NAMED_GROUPS]
    _check_preset(files)
    for key, value in (_names(files) | _replaced_by_preset(files)).items():
        if not any(_is_within(key, other) for other in given):
            OmegaConf.update(config, key, value, force_add=True)
    if OmegaConf.select(config, "model.config"):  # that file replaces a built-in shape, so any will do
        shape = cast(DictConfig, OmegaConf.load(folders[0] / "model/llama3_70b.yaml"))
        config.model.update({key: shape[key] for key in shape if OmegaConf.is_missing(config.model, key)})
    for group in _NAMED_GROUPS:
        _check_whole(config, group, files)


def _read(folders: Sequence[Path], merged: Sequence[ResultDefault]) -> Iterator[_File]:
    for each in merged:
        paths = (folder / f"{each.config_path}.yaml" for folder in folders)
        if path := next(filter(Path.is_file, paths), None):  # or else it is Hydra's own, or the schema's
            content = OmegaConf.to_container(OmegaConf.load(path))
            if not isinstance(content, dict):
                raise InputError(f"{path}: expected lines of KEY: VALUE, not a list")
            values = {str(key): value for key, value in content.items() if key != "defaults"}
            prefix = f"{each.package}." if each.package else ""
            is_own = not path.is_relative_to(folders[0])
            yield _File(str(each.config_path), path, is_own, dict(flatten(values, prefix)))


def _names(files: Sequence[_File]) -> dict[str, str]:
    """A file is labelled with its own name, not with that of the file that it starts from."""
    names: dict[str, str] = {}
    for file in files:
        key = f"{file.name.partition('/')[0]}.name"
        if key in file.values:
            names.pop(key, None)
        elif file.is_own and file.name.startswith(("model/", "hardware/", "policy/")):
            names[key] = file.path.stem
        elif file.is_own and file.values.get("trace.path"):  # with no path, a trace's name says which it is
            names["trace.name"] = file.path.stem
    return names


def _replaced_by_preset(files: Sequence[_File]) -> dict[str, Any]:
    """A preset is merged after the groups, so that it replaces their defaults. The user's values must stay."""
    own: dict[str, Any] = {}
    replaced: dict[str, Any] = {}
    for file in files:
        if file.name.startswith("preset/"):
            replaced |= {key: own[key] for key in own for other in file.values if _is_within(key, other)}
        else:
            own = {key: own[key] for key in own if key not in file.values} | (
                file.values if file.is_own else {}
            )
            replaced = {key: replaced[key] for key in replaced if key not in file.values}
    return replaced


def _check_preset(files: Sequence[_File]) -> None:
    """The key `preset` only records the choice, so a file that sets it would mislabel the result."""
    for file in files:
        if file.is_own and any(key.startswith("preset.") for key in file.values):
            raise InputError(
                f"{file.path}: a preset starts with the line `# @package _global_`, and no byte-order mark"
            )
        if (name := file.values.get("preset")) and f"preset/{name}" not in [each.name for each in files]:
            entry = name if file.name.startswith("preset/") else f"override /preset: {name}"
            raise InputError(f"{file.path}: to choose that preset, put `{entry}` in the file's defaults list")


def _check_whole(config: DictConfig, group: str, files: Sequence[_File]) -> None:
    chain = [file for file in files if file.name.startswith(f"{group}/")]
    if not chain or not chain[-1].is_own:
        return
    if all(file.is_own for file in chain):
        raise InputError(
            f"{chain[-1].path}: start it with `defaults: [base, _self_]`, or with another {group} in place of base"
        )
    missing = [key for key in config[group] if OmegaConf.is_missing(config[group], key)]
    if missing:
        raise InputError(f"{chain[-1].path} needs values for {', '.join(missing)}")


def _is_within(key: str, other: str) -> bool:
    return f"{key}.".startswith(f"{other}.")
