"""What the plug-in relies on in vLLM, checked at start-up rather than found out under load."""

import inspect
from collections.abc import Iterable
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from cascade.errors import InputError

TESTED_VERSIONS = ("0.33", "0.35")

# The plug-in overrides these, so they must not only exist but be called.
_HOOKS = (
    "_get_local_prefix_cache_hit",
    "_mamba_block_aligned_split",
    "_reserve_prefill_lookahead",
    "_try_schedule_encoder_inputs",
)
_SCHEDULER_NAMES = (
    *_HOOKS,
    "_free_request",
    "_handle_blocked_waiting_request",
    "_inflight_prefills",
    "_preempt_request",
    "_request_blocks_can_be_freed",
    "_request_remaining_blocks",
    "deferred_waiting",
    "encoder_cache_manager.get_cached_num_encoder_embeds",
    "grammar_compile_error_reqs",
    "has_mamba_layers",
    "hash_block_size",
    "kv_cache_config.num_blocks",
    "kv_cache_manager.block_pool.free_block_queue.iter_blocks_after",
    "kv_cache_manager.block_pool.free_blocks",
    "kv_cache_manager.block_pool.get_num_free_blocks",
    "kv_cache_manager.block_pool.touch",
    "kv_cache_manager.coordinator.find_longest_cache_hit",
    "kv_cache_manager.get_computed_blocks",
    "kv_cache_manager.prefix_cache_lookup_enabled",
    "kv_holding_waiting",
    "max_num_active_reqs",
    "max_num_scheduled_tokens",
    "need_mamba_block_aligned_split",
    "num_prefill_lookahead",
    "num_spec_tokens",
    "num_waiting_for_streaming_input",
    "pause_state",
    "requires_kv_delivery",
    "scheduler_config.disable_chunked_mm_input",
    "waiting.remove_request",
)
# Each of these orders requests or sizes chunks, and so would fight the policy.
_CONFLICTING_OPTIONS = (
    "cache_aware_admission_window",
    "long_prefill_token_threshold",
    "max_async_kv_loads_per_step",
    "max_num_inflight_kv_loads",
)


def require(owner: object, names: Iterable[str], package: str) -> None:
    """Refuse a release of `package` in which `owner` lacks one of these dotted names."""
    if missing := [name for name in names if not _has(owner, name)]:
        raise unsupported(package, f"{type(owner).__name__} has no {', '.join(missing)}")


def unsupported(package: str, reason: str) -> InputError:
    try:
        release = version(package)
    except PackageNotFoundError:
        release = "(not installed)"
    return InputError(
        f"Cascade cannot run on {package} {release}: {reason}. "
        f"It is tested on vLLM {' and '.join(TESTED_VERSIONS)}, and LMCache 0.5.7"
    )


def is_tested() -> bool:
    return ".".join(version("vllm").split(".")[:2]) in TESTED_VERSIONS


def skips_restores(request: Any) -> bool:
    """Whether a request may read nothing from a connector. vLLM 0.35 renamed the flag."""
    renamed = hasattr(request, "skip_reading_external_kv")
    return bool(request.skip_reading_external_kv if renamed else request.skip_reading_prefix_cache)


def check_interface(scheduler: Any, stock: Any) -> None:
    """Raise InputError unless vLLM's own scheduler class, `stock`, has and calls all that the plug-in uses."""
    require(scheduler, _SCHEDULER_NAMES, "vllm")
    called = inspect.unwrap(stock.schedule).__code__.co_names
    if unused := [hook for hook in _HOOKS if hook not in called or not hasattr(stock, hook)]:
        raise unsupported("vllm", f"its schedule() does not call {', '.join(unused)}")


def check_options(scheduler: Any, is_async: bool) -> None:
    """Raise InputError if one of the server's flags conflicts with the plug-in."""
    config = scheduler.scheduler_config
    if bool(config.async_scheduling) != is_async:
        state, name = ("on", "AsyncScheduler") if config.async_scheduling else ("off", "Scheduler")
        raise InputError(f"async scheduling is {state}, so use --scheduler-cls cascade.serving.{name}")
    if not config.enable_chunked_prefill:
        raise InputError("Cascade needs --enable-chunked-prefill")
    if config.policy != "fcfs":
        raise InputError("Cascade takes its order from its own settings: leave out --scheduling-policy")
    for option in _CONFLICTING_OPTIONS:
        if getattr(config, option, None):
            raise InputError(f"Cascade cannot be combined with --{option.replace('_', '-')}")


def _has(owner: object, dotted_name: str) -> bool:
    for name in dotted_name.split("."):
        if not hasattr(owner, name):
            return False
        owner = getattr(owner, name)
    return True
