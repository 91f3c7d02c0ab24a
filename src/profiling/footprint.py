"""What a model's weights and KV cache take of an instance's HBM. Sizes are over all of its GPUs."""

from cascade.config.checkpoint import (
    Attention,
    Block,
    CompressedAttention,
    Experts,
    LatentAttention,
    Mlp,
    Recurrent,
)
from cascade.config.schema import EngineConfig, HardwareConfig, ModelConfig
from cascade.errors import InputError
from profiling.matrices import (
    blocks_of,
    compressor_width,
    conv_width,
    dtype_of,
    expert_values,
    kv_dtype_of,
    matrices,
    per_gpu,
)
from profiling.profile import read_profile

# NVFP4 adds an 8-bit scale to every 16 four-bit values, and MXFP4 to every 32.
BYTES_PER_VALUE = {"mxfp4": 17 / 32, "nvfp4": 9 / 16, "int8": 1, "fp8": 1, "bfloat16": 2, "float32": 4}

# What `hardware.reserved_gb=auto` assumes of each GPU: round figures from vLLM's start-up logs on H100.
DRIVER_BYTES = 0.8e9  # CUDA shows less memory than the GPU has
RUNTIME_BYTES = 0.8e9  # CUDA graphs, and libraries' workspaces
NCCL_BYTES = 1.9e9  # only where GPUs work together
SAMPLER_BYTES_PER_LOGIT = 10  # the 16-bit logits, and two 32-bit copies
USUAL_ENGINE = EngineConfig(token_budget=8192, max_seqs=1024)


def bytes_per_value(dtype: str, model: ModelConfig) -> float:
    return 0.5 + 2 / model.checkpoint.int4_group_size if dtype == "int4" else BYTES_PER_VALUE[dtype]


def weights_are_narrowed(model: ModelConfig, hardware: HardwareConfig) -> bool:
    """Whether any weights are simulated in fewer bits than the checkpoint stores them in."""
    own = model.checkpoint
    if hardware.weight_dtype in ("auto", own.weight_dtype):
        return False
    stored = (own.weight_dtype, *dict(own.other_dtypes).values())
    return bits(hardware.weight_dtype) < max(map(bits, stored))


def bits(dtype: str) -> int:
    """Return the bits of a weight, without its share of a scale."""
    return {"int4": 4, "mxfp4": 4, "nvfp4": 4, "int8": 8, "fp8": 8, "bfloat16": 16}[dtype]


def weight_bytes(model: ModelConfig, hardware: HardwareConfig) -> int:
    """Return the weights' size. The embedding and the output head are not quantized."""
    tables = 1 if model.checkpoint.tied_embeddings else 2
    total = tables * model.vocab_size * model.hidden_size * BYTES_PER_VALUE["bfloat16"]
    for block in blocks_of(model):
        parts = [
            (each.part, each.outputs * each.inputs * model.tensor_parallel) for each in matrices(block, model)
        ]
        if isinstance(block, Experts):
            parts.append(("experts", expert_values(block, model)))
        for part, values in parts:
            total += block.layers * values * bytes_per_value(dtype_of(part, model, hardware), model)
    return round(total)


def kv_bytes_per_token(model: ModelConfig, hardware: HardwareConfig) -> int:
    """Return the size of one token's keys and values over all attention layers, with a window or without."""
    return sum(sum(_token_bytes(block, model, hardware)) for block in blocks_of(model))


def window_bytes_per_token(model: ModelConfig, hardware: HardwareConfig) -> int:
    """Return how much of `kv_bytes_per_token` is kept only for a request's last `window_tokens`."""
    return sum(_token_bytes(block, model, hardware)[1] for block in blocks_of(model))


def window_tokens(model: ModelConfig) -> int:
    blocks = blocks_of(model)
    return max(
        (each.window_tokens for each in blocks if isinstance(each, Attention | CompressedAttention)),
        default=0,
    )


def state_bytes(model: ModelConfig) -> int:
    """Return what a resident request holds whatever its length."""
    total = 0.0
    for block in blocks_of(model):
        if isinstance(block, Recurrent):
            conv = (block.conv_tokens - 1) * conv_width(block, model) * model.tensor_parallel
            state = block.heads * block.head_dim * block.state_dim
            total += block.layers * (2 * conv + (4 if block.float32_state else 2) * state)
        elif isinstance(block, CompressedAttention):  # the tokens that are not yet compressed, in 32 bits
            total += block.layers * block.ratio * compressor_width(block) * 4 * model.tensor_parallel
    return round(total)


def reserved_bytes(model: ModelConfig, hardware: HardwareConfig, engine: EngineConfig) -> float:
    """Return what each GPU spends on neither weights nor KV cache.

    vLLM finds this out as it starts, by running its largest step and sampling for its most sequences.
    """
    if hardware.reserved_gb != "auto":
        return hardware.reserved_gb * 1e9
    widest = max(_activations(block, model) for block in blocks_of(model))
    step = engine.token_budget * (3 * model.hidden_size + widest) * BYTES_PER_VALUE["bfloat16"]
    sampler = engine.slots * model.vocab_size * SAMPLER_BYTES_PER_LOGIT
    return DRIVER_BYTES + RUNTIME_BYTES + NCCL_BYTES * (model.tensor_parallel > 1) + max(step, sampler)


def hbm_tokens(model: ModelConfig, hardware: HardwareConfig, engine: EngineConfig = USUAL_ENGINE) -> int:
    """Return how many tokens of KV cache fit beside the weights, or raise InputError if none do."""
    if hardware.profile and (measured := read_profile(hardware.profile).measured):
        return measured.hbm_tokens
    gpu_bytes = hardware.gpu_memory_gb * 1e9 * hardware.gpu_memory_utilization
    usable_bytes = max(model.tensor_parallel * (gpu_bytes - reserved_bytes(model, hardware, engine)), 0)
    weights = weight_bytes(model, hardware)
    tokens = int((usable_bytes - weights) // kv_bytes_per_token(model, hardware))
    if tokens < 1:
        raise InputError(
            f"{model.name} does not fit on {model.tensor_parallel} × {hardware.name}: "
            f"its {hardware.weight_dtype} weights take {weights / 1e9:.1f} GB of {usable_bytes / 1e9:.1f} GB "
            "usable, which leaves no KV cache; raise model.tensor_parallel"
        )
    return tokens


def _token_bytes(block: Block, model: ModelConfig, hardware: HardwareConfig) -> tuple[int, int]:
    """Return the bytes of a token that the block keeps for good, and those that it keeps within its window."""
    dtype = kv_dtype_of(model, hardware)
    value_bytes = BYTES_PER_VALUE[dtype]
    kept, windowed = 0.0, 0.0
    match block:
        case Attention():
            size = per_gpu(block.kv_heads, model) * (block.head_dim + block.v_head_dim) * value_bytes
            kept, windowed = (0, size) if block.window_tokens else (size, 0)
            kept += 2 * block.indexer.head_dim if block.indexer else 0
        case LatentAttention():  # there are no heads to split, so each GPU holds a copy
            kept = (block.kv_rank + block.rope_dim) * value_bytes
            if block.indexer and dtype == "fp8":  # sparse kernels keep the rotary part in 16 bits
                kept = _scaled_fp8_bytes(block.kv_rank) + 2 * block.rope_dim
            if block.indexer and not block.shares_index:
                kept += _scaled_fp8_bytes(block.indexer.head_dim)
        case CompressedAttention():
            windowed = block.head_dim + block.rope_dim + 8 if dtype == "fp8" else block.head_dim * value_bytes
            index = _scaled_fp8_bytes(block.indexer.head_dim) if block.ratio == 4 else 0
            kept = (windowed + index) / block.ratio if block.ratio else 0
    copies = block.layers * model.tensor_parallel
    return round(copies * kept), round(copies * windowed)


def _scaled_fp8_bytes(values: int) -> int:
    return values + 4 * values // 128  # a 32-bit scale to each 128


def _activations(block: Block, model: ModelConfig) -> float:
    """Return the values that a token takes inside a block, on one GPU."""
    if isinstance(block, Mlp):
        return 3 * block.width / model.tensor_parallel
    if isinstance(block, Experts):
        return block.active * (model.hidden_size + 3 * block.width / model.tensor_parallel)
    return 0
