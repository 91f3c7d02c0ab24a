"""Find and read a checkpoint's files, among the user's or among those that ship in aiconfigurator-core."""

import json
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from cascade.errors import TOO_DEEP, InputError

_SHIPPED_SUFFIX = "_config.json"
_MAX_DEPTH = 100


def shipped() -> dict[str, Path]:
    """Return the shipped config files by their names on the Hugging Face hub."""
    package = find_spec("aiconfigurator_core")  # found and not imported, which is slow
    if package is None or package.origin is None:
        return {}
    files = sorted(Path(package.origin).with_name("model_configs").glob(f"*{_SHIPPED_SUFFIX}"))
    return {
        file.name.removesuffix(_SHIPPED_SUFFIX).replace("--", "/"): file
        for file in files
        if not file.name.endswith("hf_quant_config.json")
    }


def find_config(given: str) -> Path:
    """Return the config.json that a path or a shipped name means. A name may leave out its owner."""
    path = Path(given).expanduser()
    if path.is_dir():
        return path / "config.json"
    if not path.exists():
        for name, file in shipped().items():
            if given.lower() in (name.lower(), name.lower().partition("/")[2]):
                return file
    return path


def nearest_shipped(given: str) -> list[str]:
    """Return the shipped name that is most like this one, if any is."""
    import difflib

    return difflib.get_close_matches(given, shipped(), n=1)


def read_object(path: Path) -> dict[str, Any]:
    try:
        fields = json.loads(path.read_bytes())  # from bytes, it copes with UTF-16 and byte-order marks
    except ValueError as error:
        raise InputError(f"not valid JSON: {error}") from error
    except RecursionError as error:
        raise InputError(TOO_DEEP) from error
    if not isinstance(fields, dict):
        raise InputError("expected a JSON object, as in a Hugging Face config.json")
    _check_depth(fields)
    return fields


def _check_depth(value: object, depth: int = 0) -> None:
    """What the parser just managed would overflow the stack in a later reader."""
    if depth > _MAX_DEPTH:
        raise InputError(TOO_DEEP)
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            _check_depth(each, depth + 1)


def read_modelopt(config: Path) -> dict[str, Any]:
    """Return what the hf_quant_config.json beside a config says, if NVIDIA's Model Optimizer left one."""
    path = config.with_name(config.name.removesuffix("config.json") + "hf_quant_config.json")
    if not path.exists():
        return {}
    try:
        fields = read_object(path)
    except InputError as error:
        raise InputError(f"{path.name}: {error}") from error
    return fields["quantization"] if isinstance(fields.get("quantization"), dict) else fields


def model_name(path: Path) -> str:
    """Name the model after its file, or else its folder. The hub's cache keeps models--ORG--NAME/snapshots/HASH/."""
    if "--" in path.name and path.name.endswith(_SHIPPED_SUFFIX):
        return path.name.removesuffix(_SHIPPED_SUFFIX).partition("--")[2]
    if path.stem != "config":
        return path.stem
    folder = path.parent.resolve()
    if folder.parent.name == "snapshots":
        return folder.parent.parent.name.rpartition("--")[2]
    return folder.name or path.stem
