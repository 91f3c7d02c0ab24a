"""What a model's weights and KV cache take of an instance's HBM."""

import math

from cascade.config.schema import HardwareConfig, ModelConfig
from cascade.errors import InputError
from profiling.profile import read_profile

# NVFP4 adds one 8-bit scale to every 16 four-bit values.
BYTES_PER_VALUE = {"nvfp4": 9 / 16, "fp8": 1, "bfloat16": 2, "float32": 4}
# Each GPU's runtime, activations and NCCL buffers: the allowance in NVIDIA's system descriptions.
RESERVED_BYTES = 4.2e9


def kv_heads_per_gpu(model: ModelConfig) -> int:
    """Return the KV heads on each GPU. A head is never split, so GPUs that outnumber the heads hold copies."""
    return math.ceil(model.kv_heads / model.tensor_parallel)


def kv_bytes_per_token(model: ModelConfig, hardware: HardwareConfig) -> int:
    """Return the size of one token's keys and values, over all layers and all GPUs of an instance."""
    return int(2 * model.layers * _kv_width(model) * BYTES_PER_VALUE[hardware.kv_cache_dtype])


def weight_bytes(model: ModelConfig, hardware: HardwareConfig) -> int:
    """Return the weights' size over all GPUs of an instance. The embedding and the output head are not quantized."""
    attention = 2 * (model.heads * model.head_dim + _kv_width(model))
    mlp = 3 * model.intermediate_size
    layers = model.layers * (attention + mlp) * BYTES_PER_VALUE[hardware.weight_dtype]
    embeddings = 2 * model.vocab_size * BYTES_PER_VALUE["bfloat16"]
    return int(model.hidden_size * (layers + embeddings))


def hbm_tokens(model: ModelConfig, hardware: HardwareConfig) -> int:
    """Return how many tokens of KV cache fit beside the weights, or raise InputError if none do."""
    if hardware.profile and (measured := read_profile(hardware.profile).measured):
        return measured.hbm_tokens
    gpu_bytes = hardware.gpu_memory_gb * 1e9 * hardware.gpu_memory_utilization - RESERVED_BYTES
    usable_bytes = max(model.tensor_parallel * gpu_bytes, 0)
    weights = weight_bytes(model, hardware)
    tokens = int((usable_bytes - weights) // kv_bytes_per_token(model, hardware))
    if tokens < 1:
        raise InputError(
            f"{model.name} does not fit on {model.tensor_parallel} × {hardware.name}: "
            f"its {hardware.weight_dtype} weights take {weights / 1e9:.1f} GB of {usable_bytes / 1e9:.1f} GB "
            "usable, which leaves no KV cache; raise model.tensor_parallel"
        )
    return tokens


def _kv_width(model: ModelConfig) -> int:
    return kv_heads_per_gpu(model) * model.tensor_parallel * model.head_dim
