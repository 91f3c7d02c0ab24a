"""From KEY=VALUE overrides to checked settings."""

import difflib
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import hydra
import msgspec
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from cascade.config.schema import PolicyConfig, flatten
from cascade.errors import InputError

T = TypeVar("T")

_PACKAGE = Path(__file__).parent.parent
# A wheel carries conf/ inside the package, and a checkout keeps it at the top.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent.parent / "conf"
# Taken as typed, since paths hold characters that mean something to Hydra.
_PATH_KEYS = (
    "trace.path",
    "policy.path",
    "model.config",
    "hardware.profile",
    "out",
    "run",
    "mirror",
    "export",
    "server.python",
    "fitted",
    "envoy.binary",
    "attempts",
    "retries.measurements",
    "validate.measurements",
    "validate.profile.server.python",
    "lookups.python",
    "lookups.workload.tokenizer",
)


def compose(primary: str, overrides: Sequence[str]) -> dict[str, Any]:
    """conf/`primary`.yaml with the overrides applied, as plain values."""
    for override in overrides:
        _check_choice(override)
    try:
        return _compose(primary, [_quote_path(override) for override in overrides])
    except (HydraException, OmegaConfBaseException) as error:
        defaults = _compose(primary, [])
        choices = [each for each in overrides if _is_group(key_of(each)) and key_of(each) in defaults]
        known = list(_keys(_compose(primary, choices)))
        for key in map(key_of, overrides):
            if key in ("hardware.base_ms", "hardware.per_token_ms") and key not in known:
                raise InputError(f"{key} needs hardware=linear") from error
            if key not in known:
                raise InputError(f"unknown key {key!r}{suggestion(key, known)}") from error
        raise InputError(f"cannot apply {' '.join(overrides)}: {str(error).splitlines()[0]}") from error


@cache
def policy_named(name: str) -> PolicyConfig:
    """A policy as conf/ defines it, untouched by any override."""
    _check_choice(f"policy={name}")
    return checked(_compose(f"policy/{name}", [])["policy"], PolicyConfig, "policy")


def policies_named(names: Iterable[str], given: PolicyConfig) -> list[PolicyConfig]:
    """Each once. Overrides change only `given`, so that the baselines stay as they are."""
    return [given if name == given.name else policy_named(name) for name in dict.fromkeys(names)]


def output_folder(values: Mapping[str, Any]) -> Path:
    """Made at once, so that a bad `out` fails before the work and not after it."""
    folder = Path(checked(values["out"], str, "out")).expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def checked(values: object, schema: type[T], key: str = "") -> T:
    try:
        return msgspec.convert(values, schema)
    except msgspec.ValidationError as error:
        reason, _, where = str(error).partition(" - at `$")
        raise InputError(f"bad value for {(key + where.rstrip('`')).strip('.')}: {reason}") from error


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def to_override(key: str, value: object) -> str:
    if isinstance(value, str | Path):
        return f"{key}={value}"
    return f"{key}={json.dumps(value, default=lambda number: number.item())}"  # NumPy's numbers too


def _compose(primary: str, overrides: list[str]) -> dict[str, Any]:
    outer = GlobalHydra.instance().hydra  # the caller may be a Hydra application itself
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
            return cast(
                dict[str, Any], OmegaConf.to_container(hydra.compose(primary, overrides), resolve=True)
            )
    finally:
        GlobalHydra.instance().hydra = outer


def choices_of(group: str) -> list[str]:
    return sorted(file.stem for file in (CONF / group).glob("*.yaml") if file.stem != "base")


def _is_group(key: str) -> bool:
    return key.isidentifier() and (CONF / key).is_dir()


def _check_choice(override: str) -> None:
    key, equals, value = override.partition("=")
    if not equals:
        raise InputError(f"expected KEY=VALUE, not {override!r}")
    if override.startswith(("+", "~")):
        raise InputError(f"{override}: keys can be changed, but not added or removed")
    if _is_group(key):
        choices = choices_of(key)
        if value not in choices:
            raise InputError(
                f"unknown {key} {value!r}{suggestion(value, choices)} Choices: {', '.join(choices)}"
            )


def _quote_path(override: str) -> str:
    key, _, value = override.partition("=")
    if key not in _PATH_KEYS or value == "null" or re.fullmatch(r"""'.*'|".*\"""", value):
        return override
    escaped = re.sub(r"(\\*)('|$)", lambda m: m[1] * 2 + ("\\'" if m[2] else ""), value.replace("${", "\\${"))
    return f"{key}='{escaped}'"


def _keys(values: Mapping[str, Any]) -> Iterator[str]:
    for key, _ in flatten(values):
        parts = key.split(".")
        yield from (".".join(parts[: depth + 1]) for depth in range(len(parts)))


def suggestion(word: str, known: Sequence[str]) -> str:
    same_leaf = sorted((key for key in known if key.endswith(f".{word}")), key=len)
    nearest = same_leaf or difflib.get_close_matches(word, known, n=1)
    return f"; did you mean {nearest[0]!r}?" if nearest else "."
