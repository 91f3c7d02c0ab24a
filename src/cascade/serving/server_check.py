"""Compares a server with the one that its scheduler.json was written for."""

from typing import Any

from cascade.serving.settings import PluginSettings

# A method whose name has none of these words, such as compressed-tensors, can have any of the precisions.
_QUANTIZED = ("int4", "mxfp4", "nvfp4", "int8", "fp8")
_PRECISIONS_BY_WORD = {
    "deepseek_v4": ("mxfp4", "fp8"),
    "mxfp4": ("mxfp4",),
    "fp4": ("nvfp4",),
    "fp8": ("fp8",),
    "int8": ("int8",),
    "awq": ("int4",),
    "gptq": ("int4", "int8"),
}


def differences(settings: PluginSettings, vllm_config: Any) -> list[str]:
    """Describe each way in which the server differs from the file, with the flag that sets it."""
    scheduler, model = vllm_config.scheduler_config, vllm_config.model_config
    parallel = vllm_config.parallel_config
    step_tokens = scheduler.max_num_scheduled_tokens or scheduler.max_num_batched_tokens
    slots = settings.server.max_seqs if settings.server else settings.estimator.max_decodes + 1
    # By flag, the file's value and the server's.
    values: dict[str, tuple[object, object]] = {
        "--max-num-batched-tokens": (settings.policy_estimator().token_budget, step_tokens),
        "--max-num-seqs": (slots, scheduler.max_num_active_seqs or scheduler.max_num_seqs),
    }
    if planned := settings.server:
        values |= {
            "--tensor-parallel-size": (planned.tensor_parallel, parallel.tensor_parallel_size),
            "--pipeline-parallel-size": (1, parallel.pipeline_parallel_size),
            "--kv-cache-dtype": (planned.kv_cache_dtype, _kv_cache_dtype(vllm_config)),
        }
        if planned.weight_dtype not in _weight_dtypes(model):
            values["--quantization"] = (
                f"{planned.weight_dtype} weights",
                model.quantization or f"not set ({model.dtype})",
            )
    return [
        f"{flag} is {found}, and the file is for {wanted}"
        for flag, (wanted, found) in values.items()
        if wanted != found
    ]


def _kv_cache_dtype(vllm_config: Any) -> str:
    """Return the KV cache's precision under the name that `hardware.kv_cache_dtype` gives it."""
    name: str = vllm_config.cache_config.cache_dtype
    if name == "auto":
        name = str(vllm_config.model_config.dtype).removeprefix("torch.")
    return "fp8" if name.startswith("fp8") else "bfloat16" if name == "float16" else name


def _weight_dtypes(model_config: Any) -> tuple[str, ...]:
    """Return the names that the file may give the server's weights: a config's, or vLLM's as a profile keeps it."""
    if not (method := model_config.quantization):
        dtype = str(model_config.dtype).removeprefix("torch.")
        return (dtype,) if dtype == "float32" else ("bfloat16", "float16")
    return method, *next((names for word, names in _PRECISIONS_BY_WORD.items() if word in method), _QUANTIZED)
