"""From KEY=VALUE overrides to checked settings."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar, cast

import msgspec

from cascade.config.by_cache import compose_by_cache
from cascade.config.folders import CONF as CONF  # released Snakefiles import it from here
from cascade.config.folders import built_in, config_files, config_folders, is_group, warn_of_unread_files
from cascade.config.open_keys import choices_at, is_closed, is_in_open_mapping, open_mappings
from cascade.config.outputs import Files, check_outputs
from cascade.config.policy_paths import PACKAGED, SWITCHES, declared_switches, policy_file, stored_path
from cascade.config.schema import PolicyConfig, Switches, flatten
from cascade.config.spelling import decode, encode_override
from cascade.config.values import SWEEPS_ONLY, plain_values, quote_path
from cascade.errors import TOO_DEEP, InputError
from cascade.files import sha256

T = TypeVar("T")


def compose(primary: str, overrides: Sequence[str]) -> dict[str, Any]:
    """Return conf/`primary`.yaml with the overrides applied, as plain values.

    A known name chooses its group: `policy.name=fcfs` is `policy=fcfs`. Any other name is only a label.
    Raises InputError for an override that cannot be applied.
    """
    # A policy file says which parameters there are, so the user need not add them with a plus.
    overrides = [f"++{each}" if re.match(r"policy\.params[.=]", each) else each for each in overrides]
    for override in overrides:
        _check_choice(override)
    _check_names(overrides)
    for override in overrides:
        if override.startswith(("+", "~")):
            _check_added_or_removed(primary, override, overrides)
    try:
        values = _compose(primary, [_as_choice(override) for override in overrides])
    except InputError as error:
        known = _known_keys(primary, overrides)
        for override in overrides:
            if not override.startswith(("+", "~")) and (key := override.partition("=")[0]) not in known:
                raise _unknown_key(key, known) from error
        raise InputError(f"cannot apply {' '.join(overrides)}: {error}") from error
    if len(config_folders()) > 1 or any(encode_override(each).startswith("+") for each in overrides):
        warn_of_unread_files()
        _check_sections(values, _compose(primary, []))
    if "policy.path" in map(key_of, overrides):
        _check_file_is_kept(primary, overrides, values["policy"]["path"])
    if isinstance(path := values.get("policy", {}).get("path"), str) and "order" in values["policy"]:
        _take_switches(values["policy"], path, set(map(key_of, overrides)))
    return values


def _check_file_is_kept(primary: str, overrides: Sequence[str], path: object) -> None:
    """A policy has one file, so another would leave nothing of a published scheduler."""
    others = [_as_choice(each) for each in overrides if key_of(each) != "policy.path"]
    named = _compose(primary, others).get("policy", {})
    if (own := str(named.get("path"))).startswith(PACKAGED) and own != path:
        raise InputError(
            f"policy={named['name']} is itself a policy file, which policy.path would replace. "
            f"Copy {policy_file(own)}, edit the copy, and give that as policy.path without policy={named['name']}"
        )


def _take_switches(policy: dict[str, Any], path: str, typed: set[str]) -> None:
    """A file with SWITCHES starts from stock vLLM, unless the user names another policy. Typed keys win."""
    if (declared := declared_switches(path)) is None:
        return
    known = [*Switches.__struct_fields__, "order", "guardband"]
    for name in declared.keys() - known:
        raise InputError(f"{path}: {SWITCHES} has no {name!r}{suggestion(str(name), known)}")
    if "policy.path" in typed and "policy" not in typed:
        declared = {name: getattr(PolicyConfig(name=""), name) for name in known} | declared
    policy |= {name: value for name, value in declared.items() if f"policy.{name}" not in typed}


def policy_named(name: str) -> PolicyConfig:
    """Return a policy as its file defines it, untouched by any override. The name may be a Python file's path."""
    is_file = name.endswith(".py")
    values = compose("config", [f"policy.path={name}" if is_file else f"policy={name}"])
    return with_file(checked(values["policy"], PolicyConfig, "policy"))


def with_file(policy: PolicyConfig) -> PolicyConfig:
    """Fill in what follows from `policy.path`. A user's policy is named after its file, never like a built-in one."""
    if policy.path is None:
        if policy.params:
            raise InputError(
                f"policy.params are a policy file's own, and {policy.name} has no policy.path. "
                "Name the one policy that they are for, with policy=NAME or policy.path=FILE"
            )
        return policy
    if not (file := policy_file(policy.path)).is_file():
        raise InputError(f"cannot read policy.path {file} of {policy.name}: it is not a file")
    name, taken = policy.name, built_in("policy")
    if not policy.path.startswith(PACKAGED):
        name = file.stem if name in taken else name
        name = f"own_{name}" if name in taken else name
    return msgspec.structs.replace(policy, name=name, path=stored_path(policy.path), checksum=sha256(file))


def policies_named(names: Iterable[str], given: PolicyConfig) -> list[PolicyConfig]:
    """Return each named policy once. Overrides change only `given`, so the baselines stay as they are."""
    policies: dict[str, PolicyConfig] = {}
    for name in dict.fromkeys(names):
        policy = given if name == given.name else policy_named(name)
        policy = given if given.path and (policy.name, policy.path) == (given.name, given.path) else policy
        if (other := policies.setdefault(policy.name, policy)) != policy:
            raise InputError(f"{other.path} and {policy.path} would both be called {policy.name}; rename one")
    return list(policies.values())


def output_folder(values: Mapping[str, Any], *written: Files) -> Path:
    """Make the folder `out` and return it. Call this before the work, so that a bad `out` fails early.

    Raises InputError if any of the files to be `written` is there, and is not this command's own.
    """
    folder = Path(checked(values["out"], str, "out")).expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    for files in written:
        check_outputs(folder, files)
    return folder


def checked(values: object, schema: type[T], key: str = "") -> T:
    """Convert the values under `key` to the schema, or raise an InputError that names the bad one."""
    try:
        return msgspec.convert(values, schema)
    except msgspec.ValidationError as error:
        reason, _, where = str(error).partition(" - at `$")
        inside = where.rstrip("`")
        if unknown := re.fullmatch("Object contains unknown field `(.*)`", reason):
            path = f"{key}{inside}.{unknown[1]}".strip(".")
            others = [each for each in _keys({key: values}) if not f"{each}.".startswith(f"{path}.")]
            raise _unknown_key(path, others) from error
        if reason.startswith("Invalid enum value"):
            reason += f"; choose from {', '.join(choices_at(schema, inside))}"
        raise InputError(f"bad value for {(key + inside).strip('.')}: {reason}") from error


def key_of(override: str) -> str:
    """Return the key that an override sets. For a known name, as in `policy.name=fcfs`, that is the group."""
    return _as_choice(override).partition("=")[0].lstrip("+~")


def to_override(key: str, value: object) -> str:
    if isinstance(value, str | Path):
        return f"{key}={value}"
    try:
        return f"{key}={_written(value)}"
    except RecursionError as error:
        raise InputError(f"bad value for {key}: {TOO_DEEP}") from error
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"bad value for {key}: it cannot be a {type(value).__name__}") from error


def _written(value: object) -> str:
    """Hydra's grammar is JSON's, but for the names in a dictionary, where only `encode_override` reads quotes."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_name(name)}: {_written(each)}" for name, each in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False, default=lambda number: number.item())  # NumPy's numbers too


def _name(name: object) -> str:
    text = str(name)
    return text if re.fullmatch(r"[\w.-]+( [\w.-]+)*", text) else json.dumps(text, ensure_ascii=False)


def _compose(primary: str, overrides: list[str]) -> dict[str, Any]:
    folders, choices = config_folders(), [each for each in overrides if is_group(key_of(each))]
    quoted = [_quote_choice(each) for each in choices]
    changes = plain_values(override for override in overrides if override not in choices)
    if changes is not None and (values := compose_by_cache(folders, primary, quoted, changes)):
        return values
    from cascade.config.by_hydra import compose_by_hydra  # slow to import

    # A group's choice is the name of a file, so it is quoted where any other name is coded.
    spelled = [_quote_choice(each) if each in choices else encode_override(each) for each in overrides]
    try:
        composed = compose_by_hydra(folders, primary, [quote_path(each) for each in spelled])[0]
    except InputError as error:
        raise InputError(decode(str(error))) from error
    return cast(dict[str, Any], decode(composed))


def _quote_choice(override: str) -> str:
    key, _, name = override.partition("=")
    return override if re.fullmatch(r"[\w-]*", name, re.ASCII) else f"{key}='{name}'"


def choices_of(group: str) -> list[str]:
    return list(config_files(group))


def _check_choice(override: str) -> None:
    key, equals, value = override.partition("=")
    if key in ("--config-dir", "-cd"):  # the commands take it out before this, but the pipeline does not
        raise InputError(f"{key} is not taken here; name the folder in $CASCADE_CONFIG_DIR")
    if not equals and not key.startswith("~"):
        raise InputError(f"expected KEY=VALUE, not {override!r}")
    if key.lstrip("+~").startswith(("hydra.", "hydra/")):
        raise InputError(
            f"{override}: Hydra's own keys have no effect here; see out, sweep.workers and --config-dir"
        )
    if is_group(group := key.lstrip("+")) and value not in (choices := choices_of(group)):
        if re.search("[,(]", value):
            raise InputError(f"{override}: {SWEEPS_ONLY}")
        for folder in config_folders():
            if (file := folder / group / f"{value}.yml").exists():
                raise InputError(f"{file}: Hydra reads only files that end in .yaml")
        raise InputError(
            f"unknown {group} {value!r}{suggestion(value, choices)} Choices: {', '.join(choices)}"
        )


def _check_added_or_removed(primary: str, override: str, overrides: Sequence[str]) -> None:
    """Hydra would add any key, though nothing reads it, and remove one that everything needs."""
    key, known = key_of(override), _known_keys(primary, overrides)
    if override.startswith("+") and (key in known or is_group(key)):
        return
    for other in overrides:
        if key.startswith(f"{key_of(other)}.") and re.search(r"=[\d.]", other):
            raise InputError(
                f"{override} would replace {other}: give one value for all, or one for each name"
            )
    if key not in known and (is_closed(key) or key.partition(".")[0] not in known):
        error = _unknown_key(key, known)
        raise InputError(f"{error} New keys go only in open mappings: {', '.join(open_mappings())}")
    if is_closed(key) or "." not in key:
        raise InputError(f"{override}: {key} can be changed, but not removed")


def _check_sections(values: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
    """A schema finds a mistyped key inside a section, but not one that a config file puts beside the sections."""
    for key in values:
        if key not in defaults:
            raise InputError(
                f"a config file sets {key!r}, which this command does not read{suggestion(key, list(defaults))}"
            )


def _known_keys(primary: str, overrides: Sequence[str]) -> list[str]:
    """The keys that exist once the overrides have chosen their groups."""
    defaults = _compose(primary, [])
    choices = [each for each in overrides if is_group(key_of(each)) and not each.startswith("~")]
    usable = [each for each in choices if (key_of(each) in defaults) != each.startswith("+")]
    return list(_keys(_compose(primary, [_as_choice(choice) for choice in usable])))


def _unknown_key(key: str, known: Sequence[str]) -> InputError:
    if key in ("hardware.base_ms", "hardware.per_token_ms"):
        return InputError(f"{key} needs hardware=linear.")
    if is_group(key):
        return InputError(f"this command has no {key}. To add one of that group's files, write +{key}=NAME.")
    hint = f" To add it, write +{key}=VALUE." if is_in_open_mapping(key) else ""
    return InputError(f"unknown key {key!r}{suggestion(key, known)}{hint}")


def _as_choice(override: str) -> str:
    """Turn GROUP.name=NAME into GROUP=NAME if the group has such a choice, and leave any other as it is."""
    key, _, value = override.partition("=")
    group, name = key.removesuffix(".name"), value.strip().strip("'\"")
    is_known = group != key and is_group(group) and name in choices_of(group)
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


def _keys(values: Mapping[str, Any]) -> Iterator[str]:
    for key, _ in flatten(values):
        parts = key.lstrip(".").split(".")
        yield from (".".join(parts[: depth + 1]) for depth in range(len(parts)))


def suggestion(word: str, known: Sequence[str]) -> str:
    """Return the end of a message about an unknown word: the nearest known one, or else a full stop."""
    import difflib

    same_leaf = sorted((key for key in known if key.endswith(f".{word}")), key=len)
    nearest = same_leaf or difflib.get_close_matches(word, known, n=1)
    return f"; did you mean {nearest[0]!r}?" if nearest else "."
