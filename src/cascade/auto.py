"""The sizes that may be given as `auto`, which follow from the model and the GPU."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from cascade.config.schema import Config
from cascade.errors import InputError
from profiling import footprint

_WIDTHS = (1, 2, 4, 8, 16)


def with_auto_sizes(values: Mapping[str, Any], make: Callable[[Mapping[str, Any]], Config]) -> Config:
    """Return the `Config` that `make` builds from the values, with a number in place of each `auto`."""
    values, keys = dict(values), []
    for key in _RULES:
        section, _, name = key.partition(".")
        if isinstance(values.get(section), dict) and values[section].get(name) == "auto":
            values[section] = values[section] | {name: 1}  # until the rest is known
            keys.append(key)
    config = make(values)
    for key in keys:
        config = config.changed({key: _RULES[key](config)})
    return config


def _narrowest_fit(config: Config) -> int:
    """One GPU, as in vLLM. Where vLLM would run out of memory, the fewest that hold the weights."""
    for width in _WIDTHS:
        with suppress(InputError):
            footprint.hbm_tokens(
                replace(config.model, tensor_parallel=width), config.hardware, config.served_engine
            )
            return width
    return _WIDTHS[-1]  # whoever sizes the memory next says why it does not fit


def _vllm_limits(config: Config) -> tuple[int, int]:
    """The token budget and slots of `vllm serve`: `EngineArgs.get_batch_defaults` in vLLM 0.33 and 0.35."""
    memory_gib = config.hardware.gpu_memory_gb * 1e9 / 2**30
    if memory_gib >= 160:
        return 16_384, 1024
    if memory_gib >= 70 and "a100" not in (config.hardware.gpu or config.hardware.name):
        return 8192, 1024
    return 2048, 256


def _max_seqs(config: Config) -> int:
    return _vllm_limits(config)[1]


def _token_budget(config: Config) -> int:
    return min(_vllm_limits(config)[0], config.engine.max_seqs * config.model.context_tokens)


def _cudagraph_tokens(config: Config) -> int:
    """As in vLLM's `VllmConfig._set_cudagraph_sizes`, which goes further on compute capability 10."""
    largest = 1024 if config.hardware.gpu in ("b200", "gb200", "b300", "gb300") else 512
    return min(largest, 2 * config.engine.max_seqs, config.engine.token_budget)


# In this order, since each reads those before it.
_RULES = {
    "engine.max_seqs": _max_seqs,
    "engine.token_budget": _token_budget,
    "engine.cudagraph_tokens": _cudagraph_tokens,
    "model.tensor_parallel": _narrowest_fit,
}
