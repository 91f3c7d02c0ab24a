"""From overrides to a `Config`, with what follows from the files that they name.

Those files are a profile, a model's config.json and a policy file.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from cascade.auto import with_auto_sizes
from cascade.config.compose import checked, choices_of, compose, key_of, to_override
from cascade.config.schema import Config, HardwareConfig, ModelConfig, PolicyConfig
from cascade.errors import InputError
from cascade.policy.own_file import PolicyFile
from profiling.model_config import resolve_model
from profiling.profile import read_profile


def resolve(primary: str, overrides: Sequence[str]) -> dict[str, Any]:
    """Compose the values as `compose` does, with what `hardware.profile` measured in place of the defaults."""
    values = compose(primary, overrides)
    if not (profile := values["hardware"]["profile"]):
        return values
    if {"model", "model.config"} & set(map(key_of, overrides)):
        raise InputError(
            "hardware.profile names the model that it measured, so leave out model and model.config, "
            "and give model.name only as a label of your own"
        )
    implied = read_profile(profile).settings()
    gpu = implied.pop("hardware.name")  # only a label: the user's `hardware` still gives the memory
    values = compose(primary, [*(to_override(key, value) for key, value in implied.items()), *overrides])
    if values["hardware"]["name"] in choices_of("hardware"):
        values["hardware"]["name"] = gpu
    return values


def to_config(values: Mapping[str, Any]) -> Config:
    """Return the checked settings of one simulation, leaving out the keys that belong to a command."""
    return with_auto_sizes(values, _to_config)


def _to_config(values: Mapping[str, Any]) -> Config:
    config = checked({key: values[key] for key in Config.__struct_fields__ if key in values}, Config)
    return replace(
        config,
        model=_resolve_model(config.model),
        hardware=_resolve_hardware(config.hardware),
        policy=_resolve_policy(config.policy),
    )


@cache
def default_config() -> Config:
    return to_config(resolve("config", []))


def _resolve_model(model: ModelConfig) -> ModelConfig:
    """A model from a config.json is named after that file, unless the user gave it a label."""
    resolved = resolve_model(model)
    return resolved if model.name in choices_of("model") else replace(resolved, name=model.name)


def _resolve_hardware(hardware: HardwareConfig) -> HardwareConfig:
    """Hardware is named after the data that times its steps, unless the user gave it a label."""
    if hardware.profile or hardware.name not in choices_of("hardware"):
        return hardware
    return replace(hardware, name=hardware.gpu or "linear")


def _resolve_policy(policy: PolicyConfig) -> PolicyConfig:
    """A user's own policy is named after its file, and never like a built-in one."""
    if policy.path is None:
        return policy
    file, built_in = PolicyFile(Path(policy.path).expanduser().absolute()), choices_of("policy")
    name = file.path.stem if policy.name in built_in else policy.name
    name = f"own_{name}" if name in built_in else name
    return replace(policy, name=name, path=str(file.path), checksum=file.checksum)
