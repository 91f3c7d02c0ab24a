"""From KEY=VALUE overrides to checked settings."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from cascade.config.by_cache import compose_by_cache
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
    "hardware.calibration",
    "results",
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
# The values that are read without Hydra: each is a small part of its grammar, which means just what it says.
_JSON_VALUE = r"null|true|false|-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?"
_WORD = r"(?!(?i:null|true|false|inf|nan)$)[A-Za-z_/][A-Za-z0-9_/.:-]*"
_PATH = r"""[^\\$'"]+"""


def compose(primary: str, overrides: Sequence[str]) -> dict[str, Any]:
    """Return conf/`primary`.yaml with the overrides applied, as plain values.

    A known name chooses its group: `policy.name=fcfs` is `policy=fcfs`. Any other name is only a label.
    Raises InputError for an override that cannot be applied.
    """
    for override in overrides:
        _check_choice(override)
    _check_names(overrides)
    try:
        return _compose(primary, [_as_choice(override) for override in overrides])
    except InputError as error:
        defaults = _compose(primary, [])
        choices = [each for each in overrides if _is_group(key_of(each)) and key_of(each) in defaults]
        known = list(_keys(_compose(primary, [_as_choice(choice) for choice in choices])))
        for key in (override.partition("=")[0] for override in overrides):
            if key in ("hardware.base_ms", "hardware.per_token_ms") and key not in known:
                raise InputError(f"{key} needs hardware=linear") from error
            if key not in known:
                raise InputError(f"unknown key {key!r}{suggestion(key, known)}") from error
        raise InputError(f"cannot apply {' '.join(overrides)}: {error}") from error


@cache
def policy_named(name: str) -> PolicyConfig:
    """Return a policy as conf/ defines it, untouched by any override."""
    _check_choice(f"policy={name}")
    return checked(_compose(f"policy/{name}", [])["policy"], PolicyConfig, "policy")


def policies_named(names: Iterable[str], given: PolicyConfig) -> list[PolicyConfig]:
    """Return each named policy once. Overrides change only `given`, so the baselines stay as they are."""
    return [given if name == given.name else policy_named(name) for name in dict.fromkeys(names)]


def output_folder(values: Mapping[str, Any]) -> Path:
    """Make the folder `out` and return it. Call this before the work, so that a bad `out` fails early."""
    folder = Path(checked(values["out"], str, "out")).expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def checked(values: object, schema: type[T], key: str = "") -> T:
    """Convert the values under `key` to the schema, or raise an InputError that names the bad one."""
    try:
        return msgspec.convert(values, schema)
    except msgspec.ValidationError as error:
        reason, _, where = str(error).partition(" - at `$")
        raise InputError(f"bad value for {(key + where.rstrip('`')).strip('.')}: {reason}") from error


def key_of(override: str) -> str:
    """Return the key that an override sets. For a known name, as in `policy.name=fcfs`, that is the group."""
    return _as_choice(override).partition("=")[0].lstrip("+~")


def to_override(key: str, value: object) -> str:
    if isinstance(value, str | Path):
        return f"{key}={value}"
    try:
        return f"{key}={json.dumps(value, default=lambda number: number.item())}"  # NumPy's numbers too
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"bad value for {key}: it cannot be a {type(value).__name__}") from error


def _compose(primary: str, overrides: list[str]) -> dict[str, Any]:
    choices = [override for override in overrides if _is_group(key_of(override))]
    changes = _plain_values(override for override in overrides if override not in choices)
    if changes is not None and (values := compose_by_cache(CONF, primary, choices, changes)):
        return values
    from cascade.config.by_hydra import compose_by_hydra  # slow to import

    return compose_by_hydra(CONF, primary, [_quote_path(override) for override in overrides])[0]


def _plain_values(overrides: Iterable[str]) -> dict[str, object] | None:
    """Return the values by key, or None unless each is a number, a bool, null, a word or a path."""
    values: dict[str, object] = {}
    for override in overrides:
        key, _, text = override.partition("=")
        is_path = key in _PATH_KEYS and text != "null"
        if re.fullmatch(_PATH if is_path else _WORD, text):
            values[key] = text
        elif re.fullmatch(_JSON_VALUE, text):
            values[key] = json.loads(text)
        else:
            return None
    return values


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


def _as_choice(override: str) -> str:
    """Turn GROUP.name=NAME into GROUP=NAME if the group has such a choice, and leave any other as it is."""
    key, _, value = override.partition("=")
    group, name = key.removesuffix(".name"), value.strip().strip("'\"")
    is_known = group != key and _is_group(group) and name in choices_of(group)
    return f"{group}={name}" if is_known else override


def _check_names(overrides: Sequence[str]) -> None:
    chosen = {key_of(override): override for override in overrides if _as_choice(override) == override}
    for override in overrides:
        choice, other = _as_choice(override), chosen.get(key_of(override))
        if choice != override and other not in (None, choice):
            raise InputError(
                f"{override} means {choice}, which contradicts {other}; "
                "leave one out, or use a name of your own as a label"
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
    """Return the end of a message about an unknown word: the nearest known one, or else a full stop."""
    import difflib

    same_leaf = sorted((key for key in known if key.endswith(f".{word}")), key=len)
    nearest = same_leaf or difflib.get_close_matches(word, known, n=1)
    return f"; did you mean {nearest[0]!r}?" if nearest else "."
