"""From overrides to a `Config`, with what follows from the files that they name.

Those files are a profile, a model's config.json and a policy file.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from cascade.config.compose import checked, choices_of, compose, key_of, to_override
from cascade.config.schema import Config, PolicyConfig
from cascade.errors import InputError
from cascade.policy.own_file import PolicyFile
from profiling.model_config import resolve_model
from profiling.profile import read_profile


def resolve(primary: str, overrides: Sequence[str]) -> dict[str, Any]:
    """Like `compose`, but what `hardware.profile` measured replaces the defaults."""
    values = compose(primary, overrides)
    if profile := values["hardware"]["profile"]:
        return compose(primary, [*_implied_by(profile, overrides), *overrides])
    return values


def to_config(values: Mapping[str, Any]) -> Config:
    """The settings of one simulation, leaving out the keys that belong to a command."""
    config = checked({key: values.get(key) for key in Config.__struct_fields__}, Config)
    return msgspec.structs.replace(
        config, model=resolve_model(config.model), policy=_resolve_policy(config.policy)
    )


@cache  # composing takes a tenth of a second
def default_config() -> Config:
    return to_config(resolve("config", []))


def _implied_by(profile: str, overrides: Sequence[str]) -> list[str]:
    if {"model", "model.config"} & set(map(key_of, overrides)):
        raise InputError(
            "hardware.profile names the model that it measured, so leave out model and model.config"
        )
    return [to_override(key, value) for key, value in read_profile(profile).settings().items()]


def _resolve_policy(policy: PolicyConfig) -> PolicyConfig:
    """A user's own policy is named after its file, and never like a built-in one."""
    if policy.path is None:
        return policy
    file, built_in = PolicyFile(Path(policy.path).expanduser().absolute()), choices_of("policy")
    name = file.path.stem if policy.name in built_in else policy.name
    name = f"own_{name}" if name in built_in else name
    return msgspec.structs.replace(policy, name=name, path=str(file.path), checksum=file.checksum)
