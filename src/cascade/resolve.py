"""From overrides to a `Config`, with what follows from the files that they name.

Those files are a profile, a model's config.json and a policy file.
"""

import logging
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import msgspec
from msgspec.structs import fields, replace

from cascade.auto import with_auto_sizes
from cascade.config.checkpoint import Checkpoint
from cascade.config.compose import checked, compose, key_of, to_override, with_file
from cascade.config.folders import built_in
from cascade.config.policy_paths import PACKAGED
from cascade.config.schema import Config, HardwareConfig, PolicyConfig
from cascade.errors import InputError
from cascade.policy.own_file import PolicyFile
from cascade.resolve_model import CONTESTED_KEYS, settle
from profiling.profile import read_profile

# Where `resolve` tells `to_config` which keys were typed, since a typed value may equal the default.
_TYPED_KEYS = "typed_keys"


def resolve(primary: str, overrides: Sequence[str]) -> dict[str, Any]:
    """Compose the values as `compose` does, with what `hardware.profile` measured in place of the defaults."""
    values = compose(primary, overrides)
    if values["model"]["config"] and (typed := sorted(set(CONTESTED_KEYS) & set(map(key_of, overrides)))):
        values["model"][_TYPED_KEYS] = typed
    if not (profile := values["hardware"]["profile"]):
        return values
    if {"model", "model.config"} & set(map(key_of, overrides)):
        raise InputError(
            "hardware.profile names the model that it measured, so leave out model and model.config, "
            "and give model.name only as a label of your own"
        )
    measured = read_profile(profile)
    implied = measured.settings()
    gpu = implied.pop("hardware.name")  # only a label: the user's `hardware` still gives the memory
    values = compose(primary, [*(to_override(key, value) for key, value in implied.items()), *overrides])
    if values["hardware"]["name"] in built_in("hardware"):
        values["hardware"]["name"] = gpu
    if (checkpoint := measured.provenance.model.checkpoint) != Checkpoint():
        values["model"]["checkpoint"] = msgspec.to_builtins(checkpoint)
    return values


def to_config(values: Mapping[str, Any]) -> Config:
    """Return the checked settings of one simulation, leaving out the keys that belong to a command."""
    return with_auto_sizes(values, _to_config)


def _to_config(values: Mapping[str, Any]) -> Config:
    sections = {key: values[key] for key in Config.__struct_fields__ if key in values}
    sections["model"] = dict(sections["model"])
    typed_keys = sections["model"].pop(_TYPED_KEYS, ())
    config = checked(sections, Config)
    unused = [
        f"cluster.{field.name}"
        for field in fields(config.cluster)
        if field.name.startswith(("prefill_", "kv_link_"))
        and getattr(config.cluster, field.name) != field.default
    ]
    if unused and not config.cluster.prefill_instances:
        logging.getLogger("cascade").warning(
            "With no cluster.prefill_instances, nothing reads %s.", " or ".join(unused)
        )
    model, hardware = settle(config.model, config.hardware, typed_keys)
    return replace(
        config,
        model=model,
        hardware=_resolve_hardware(hardware),
        policy=resolve_policy(config.policy, config),
    )


@cache
def default_config() -> Config:
    return to_config(resolve("config", []))


def _resolve_hardware(hardware: HardwareConfig) -> HardwareConfig:
    """Hardware is named after the data that times its steps, unless the user gave it a label."""
    if hardware.profile or hardware.name not in built_in("hardware"):
        return hardware
    return replace(hardware, name=hardware.gpu or "linear")


def resolve_policy(policy: PolicyConfig, config: Config) -> PolicyConfig:
    """Run a policy file once, so that a mistake in it stops the command before its work, and say what it gives."""
    policy = with_file(policy)
    if policy.path:
        file, router = PolicyFile(policy.path, policy.params, config.seed), config.cluster.router
        if not policy.path.startswith(PACKAGED):
            _say_once(logging.INFO, file.describe())
        if "route" in file.rules and router != "cache_aware":
            _say_once(logging.WARNING, f"cluster.router={router} replaces the route() of {policy.name}.")
    return policy


@cache
def _say_once(level: int, message: str) -> None:
    logging.getLogger("cascade").log(level, message)
