"""The weight matrices that one GPU holds, and their precisions. Both sizes and times follow from these."""

import math
from typing import NamedTuple

from cascade.config.checkpoint import (
    Attention,
    Block,
    CompressedAttention,
    Experts,
    LatentAttention,
    Mlp,
    Part,
    Recurrent,
    WeightDtype,
)
from cascade.config.schema import HardwareConfig, ModelConfig


class Matrix(NamedTuple):
    part: Part | None  # None is never quantized
    outputs: float
    inputs: float


def blocks_of(model: ModelConfig) -> tuple[Block, ...]:
    return model.checkpoint.blocks or (
        Attention(
            layers=model.layers,
            heads=model.heads,
            kv_heads=model.kv_heads,
            head_dim=model.head_dim,
            v_head_dim=model.head_dim,
        ),
        Mlp(layers=model.layers, width=model.intermediate_size),
    )


def dtype_of(part: Part | None, model: ModelConfig, hardware: HardwareConfig) -> WeightDtype:
    """At the checkpoint's own precision each part is as it was stored. Any other applies to all parts."""
    checkpoint = model.checkpoint
    if part is None:
        return "bfloat16"
    if hardware.weight_dtype == "auto" or hardware.weight_dtype == checkpoint.weight_dtype:
        return dict(checkpoint.other_dtypes).get(part, checkpoint.weight_dtype)
    return hardware.weight_dtype


def kv_dtype_of(model: ModelConfig, hardware: HardwareConfig) -> str:
    return model.checkpoint.kv_cache_dtype if hardware.kv_cache_dtype == "auto" else hardware.kv_cache_dtype


def per_gpu(heads: int, model: ModelConfig) -> int:
    """Return the heads on each GPU. A head is never split, so GPUs that outnumber the heads hold copies."""
    return math.ceil(heads / model.tensor_parallel)


def conv_width(block: Recurrent, model: ModelConfig) -> float:
    """Return how many values a token puts through the convolution on one GPU."""
    keys = per_gpu(block.groups, model) * block.state_dim
    return block.heads * block.head_dim / model.tensor_parallel + 2 * keys


def matrices(block: Block, model: ModelConfig) -> list[Matrix]:
    """Return one layer's matrices on one GPU, but for the routed experts."""
    hidden, gpus = model.hidden_size, model.tensor_parallel
    match block:
        case Mlp():
            return _mlp("mlp", block.width / gpus, hidden, block.gated)
        case Experts():
            latent = block.latent_size
            return [
                Matrix(None, block.count, hidden),  # the router
                *([Matrix(None, latent, hidden), Matrix(None, hidden, latent)] if latent else []),
                *(
                    _mlp("shared_expert", block.shared_width / gpus, hidden, block.gated)
                    * bool(block.shared_width)
                ),
            ]
        case Attention():
            shapes = _attention(block, model)
        case LatentAttention():
            shapes = _latent(block, hidden, block.heads / gpus)
        case CompressedAttention():
            shapes = _compressed(block, model)
        case Recurrent():
            values = block.heads * block.head_dim / gpus
            gates = values * (2 if block.kind == "conv" else 1)
            shapes = [(conv_width(block, model) + gates, hidden), (hidden, values)]
    return [Matrix("attention", outputs, inputs) for outputs, inputs in shapes]


def expert_values(block: Experts, model: ModelConfig) -> int:
    """Return the weights of one layer's routed experts. However they are split, no GPU holds a copy."""
    return block.count * (2 + block.gated) * block.width * (block.latent_size or model.hidden_size)


def _mlp(part: Part, width: float, hidden: int, gated: bool) -> list[Matrix]:
    return [Matrix(part, (1 + gated) * width, hidden), Matrix(part, hidden, width)]


def _attention(block: Attention, model: ModelConfig) -> list[tuple[float, float]]:
    heads = block.heads / model.tensor_parallel
    queries = heads * block.head_dim * (1 + block.gated)
    keys_and_values = per_gpu(block.kv_heads, model) * (block.head_dim + block.v_head_dim)
    index = (per_gpu(block.indexer.heads, model) + 1) * block.indexer.head_dim if block.indexer else 0
    return [
        (queries + keys_and_values + index, model.hidden_size),
        (model.hidden_size, heads * block.v_head_dim),
    ]


def _latent(block: LatentAttention, hidden: int, heads: float) -> list[tuple[float, float]]:
    """Every GPU holds the whole of the projections down to the latent vectors, and of the indexer."""
    shapes = [
        (block.q_rank + block.kv_rank + block.rope_dim, hidden),
        (heads * (block.nope_dim + block.rope_dim), block.q_rank or hidden),
        (heads * (block.nope_dim + block.v_head_dim), block.kv_rank),
        (hidden, heads * block.v_head_dim * (1 + block.gated)),
    ]
    if (indexer := block.indexer) and not block.shares_index:
        shapes += [
            (indexer.heads * indexer.head_dim, block.q_rank),
            (indexer.heads + indexer.head_dim, hidden),
        ]
    return shapes


def _compressed(block: CompressedAttention, model: ModelConfig) -> list[tuple[float, float]]:
    hidden, indexer = model.hidden_size, block.indexer
    queries = block.heads * block.head_dim / model.tensor_parallel
    shapes: list[tuple[float, float]] = [
        (block.q_rank + block.head_dim + compressor_width(block), hidden),
        (queries, block.q_rank),
        (block.o_rank, queries),
        (hidden, per_gpu(block.o_groups, model) * block.o_rank),
    ]
    return shapes + [(indexer.heads * indexer.head_dim, block.q_rank)] * (block.ratio == 4)


def compressor_width(block: CompressedAttention) -> int:
    """Return the values and scores that a token adds. At a ratio of 4 they overlap, and feed an indexer too."""
    if block.ratio == 4:
        return 4 * (block.head_dim + block.indexer.head_dim)
    return 2 * block.head_dim if block.ratio else 0
