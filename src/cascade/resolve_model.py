"""Settle the model and its precisions, between what its config.json says and what the user's keys say."""

import logging
from collections.abc import Collection
from functools import cache

from msgspec.structs import replace

from cascade.config.checkpoint import Experts
from cascade.config.compose import compose
from cascade.config.folders import built_in
from cascade.config.schema import HardwareConfig, ModelConfig
from profiling.footprint import bits
from profiling.model_config import SHAPE_KEYS, resolve_model

# The keys that have a default and that a config.json also speaks of.
CONTESTED_KEYS = (*(f"model.{key}" for key in SHAPE_KEYS), "hardware.weight_dtype")
BUILT_IN_MODELS = ("qwen25_72b", "llama3_70b", "llama3_405b")

log = logging.getLogger("cascade")


def settle(
    model: ModelConfig, hardware: HardwareConfig, typed_keys: Collection[str]
) -> tuple[ModelConfig, HardwareConfig]:
    """A key is the user's if it is in `typed_keys`, or if its value is none of the defaults."""
    given = model
    if given.config is not None:
        own = [key for key in SHAPE_KEYS if _is_users(key, given, typed_keys)]
        model = resolve_model(given, keep=own)
        if given.name not in built_in("model"):  # the user's label
            model = replace(model, name=given.name)
    _warn_of_what_is_unused(model)
    checkpoint = model.checkpoint
    if hardware.kv_cache_dtype == "auto":
        hardware = replace(hardware, kv_cache_dtype=checkpoint.kv_cache_dtype)
    if hardware.weight_dtype == "auto" or (
        given.config and _default_would_widen(model, hardware, typed_keys)
    ):
        hardware = replace(hardware, weight_dtype=checkpoint.weight_dtype)
    return model, hardware


def _default_would_widen(model: ModelConfig, hardware: HardwareConfig, typed_keys: Collection[str]) -> bool:
    """Whether the precision is only the hardware's default, and no narrower than a quantized checkpoint's."""
    stored = model.checkpoint.weight_dtype
    if stored == "bfloat16" or bits(stored) > bits(hardware.weight_dtype):
        return False
    if "hardware.weight_dtype" in typed_keys:
        return False
    is_label = hardware.name not in built_in("hardware")
    return is_label or hardware.weight_dtype == _defaults("hardware", hardware.name)["weight_dtype"]


def _is_users(key: str, model: ModelConfig, typed_keys: Collection[str]) -> bool:
    defaults = (_defaults("model", name)[key] for name in BUILT_IN_MODELS)
    return f"model.{key}" in typed_keys or getattr(model, key) not in defaults


@cache
def _defaults(group: str, name: str) -> dict[str, object]:
    return dict(compose(f"{group}/{name}", [])[group])


def _warn_of_what_is_unused(model: ModelConfig) -> None:
    if left_out := model.checkpoint.left_out:
        _warn_once(f"{model.name} is sized and timed without {', '.join(left_out)}.")
    if model.expert_parallel and not any(isinstance(block, Experts) for block in model.checkpoint.blocks):
        _warn_once(f"model.expert_parallel does nothing, since {model.name} has no experts.")


@cache
def _warn_once(message: str) -> None:
    log.warning(message)
