"""Build each model in vLLM, with no weights and no GPU, and write down what it would allocate.

    python vllm_sizes.py OUT.json KV_BYTES TOKEN_BUDGET FOLDER...

It needs a process of its own, since vLLM builds layers only once it has chosen a platform.
"""

import json
import sys
from pathlib import Path

import torch
from vllm import config as vllm
from vllm.distributed import ensure_model_parallel_initialized, init_distributed_environment
from vllm.model_executor.model_loader.utils import initialize_model
from vllm.model_executor.models import ModelRegistry
from vllm.platforms import current_platform
from vllm.utils.torch_utils import set_default_torch_dtype
from vllm.v1 import kv_cache_interface as kv
from vllm.v1.core import kv_cache_planning, kv_cache_utils
from vllm.v1.core import single_type_kv_cache_manager as managers
from vllm.v1.worker.gpu import attn_utils

BY_LAYER_CONFIG = hasattr(kv, "KVCacheLayerConfig")  # from 0.35


def configure(folder, token_budget):
    (architecture,) = json.loads((folder / "config.json").read_text())["architectures"]
    # vLLM would otherwise inspect the class in yet another process.
    ModelRegistry.register_model(architecture, ModelRegistry.models[architecture].load_model_cls())
    model = vllm.ModelConfig(
        model=str(folder), dtype="bfloat16", skip_tokenizer_init=True, enforce_eager=True
    )
    by_layer = hasattr(model.hf_text_config, "layer_types")
    return vllm.VllmConfig(
        device_config=vllm.DeviceConfig(device="cpu"),
        model_config=model,
        cache_config=vllm.CacheConfig(
            block_size=16,
            enable_prefix_caching=False,
            sliding_window=None if by_layer else model.get_sliding_window(),  # as `vllm serve` sets it
        ),
        scheduler_config=vllm.SchedulerConfig(
            max_num_batched_tokens=token_budget,
            max_model_len=model.max_model_len,
            is_encoder_decoder=False,
            async_scheduling=False,
        ),
    )


def sizes(config, kv_bytes):
    with set_default_torch_dtype(torch.bfloat16), torch.device("meta"):
        model = initialize_model(config)
    found = {"weights": sum(each.numel() for each in model.parameters())}
    found |= dict.fromkeys(("token_bytes", "window_token_bytes", "window_tokens", "state_bytes"), 0)
    layers = (attn_utils.get_kv_cache_layer_configs if BY_LAYER_CONFIG else attn_utils.get_kv_cache_spec)(
        config
    )
    for name, layer in layers.items():
        spec = layer.spec if BY_LAYER_CONFIG else layer
        if isinstance(spec, kv.MambaSpec):
            found["state_bytes"] += spec.state_content_size_bytes
            continue
        token_bytes = spec.page_size_bytes // spec.block_size
        found["token_bytes"] += token_bytes
        if window := config.compilation_config.static_forward_context[name].__dict__.get("sliding_window"):
            found["window_token_bytes"] += token_bytes
            found["window_tokens"] = window
    if not found["state_bytes"]:
        found["longest_requests"] = longest_requests(config, layers, kv_bytes)
    return found


def longest_requests(config, layers, kv_bytes):
    """The concurrency that vLLM prints as it starts."""
    if not BY_LAYER_CONFIG:
        managers.register_all_kvcache_specs(config)
    config.cache_config.kv_cache_layout = "LBNHC"
    groups = kv_cache_planning.get_kv_cache_groups(config, layers)
    (cache,) = kv_cache_planning.get_kv_cache_configs(config, [layers], [kv_bytes], groups)
    return kv_cache_utils.get_max_concurrency_for_kv_cache_config(config, cache)


def main(out, kv_bytes, token_budget, *folders):
    # The CPU platform would ask for its kernels, and fit block sizes and types to them.
    type(current_platform).check_and_update_config = classmethod(lambda *_: None)
    configs = {Path(folder).name: configure(Path(folder), int(token_budget)) for folder in folders}
    # The group for experts is made only if the first model has some.
    with vllm.set_current_vllm_config(next(each for each in configs.values() if each.model_config.is_moe)):
        init_distributed_environment(1, 0, f"file://{out}.store", 0, "gloo")
        ensure_model_parallel_initialized(1, 1)
    found = {}
    for name, config in configs.items():
        with vllm.set_current_vllm_config(config):
            found[name] = sizes(config, int(kv_bytes))
    Path(out).write_text(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
