"""Read a model's layers as blocks."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from cascade.config.checkpoint import Attention, Block, Experts, Mlp
from cascade.config.schema import ModelConfig, Positive
from cascade.errors import InputError
from profiling.checkpoints.fields import Fields
from profiling.checkpoints.mixers import at, layer_types, mixer

EXPERTS = ("num_local_experts", "num_experts", "n_routed_experts", "moe_num_experts")
ACTIVE = (
    "num_experts_per_tok",
    "num_experts_per_token",
    "experts_per_token",
    "top_k_experts",
    "moe_top_k",
    "moe_k",
)
SHARED_EXPERTS = ("n_shared_experts", "num_shared_experts", "moe_num_shared_experts")
SHARED_WIDTH = (
    *("shared_expert_intermediate_size", "moe_shared_expert_intermediate_size"),
    *("shared_intermediate_size", "share_expert_dim"),
)
# Nemotron-H has one block a layer.
_LETTERS = {"M": "mamba", "*": "attention", "-": "mlp", "E": "moe"}


def read_blocks(fields: Fields, model: ModelConfig) -> tuple[Block, ...]:
    """Return each different block once, with the number of layers that have it."""
    if searched := fields.get(list[dict[str, Any]], "block_configs"):
        blocks = [block for layer in searched for block in _searched_layer(Fields(layer), model)]
    elif single := single_block_layers(fields):
        blocks = [_single_block(fields, model, number, kind) for number, kind in enumerate(single)]
    else:
        types = layer_types(fields, model)
        if len(types) < model.layers:
            raise InputError(f"layer_types has {len(types)} entries for {model.layers} layers")
        blocks = [mixer(fields, model, number, types[number]) for number in range(model.layers)]
        blocks += [block for number in range(model.layers) for block in _feed_forward(fields, model, number)]
    return tuple(replace(block, layers=count) for block, count in Counter(blocks).items())


def single_block_layers(fields: Fields) -> list[str]:
    letters = fields.get(str, "hybrid_override_pattern") or ""
    listed = fields.get(list[str], "layers_block_type") if fields.family == "nemotron_h" else None
    return listed or [_LETTERS.get(letter, letter) for letter in letters]


def _single_block(fields: Fields, model: ModelConfig, number: int, kind: str) -> Block:
    if kind == "mlp":
        return Mlp(layers=1, width=model.intermediate_size, gated=False)
    if kind == "moe":
        return replace(_experts(fields, model), gated=False)
    return mixer(fields, model, number, kind)


def _feed_forward(fields: Fields, model: ModelConfig, number: int) -> list[Block]:
    keys = ("dense_intermediate_size", "intermediate_size_mlp")
    mlp = Mlp(layers=1, width=fields.count(*keys, default=model.intermediate_size))
    if fields.count(*EXPERTS, default=0) <= 1:
        return [replace(mlp, width=fields.count(*SHARED_WIDTH, default=0) or mlp.width)]
    if not _has_experts(fields, number):
        return [mlp]
    experts = _experts(fields, model)
    return [mlp, experts] if fields.flag("enable_moe_block") else [experts]  # Gemma 4 has both


def _has_experts(fields: Fields, number: int) -> bool:
    first = fields.count("first_k_dense_replace", "num_dense_layers", "moe_layer_start_index", default=0)
    step = fields.count("decoder_sparse_step", "interleave_moe_layer_step", "moe_layer_interval", default=1)
    dense = fields.get(list[int], "mlp_only_layers") or []
    frequency = fields.get(object, "moe_layer_freq")
    if types := fields.get(list[str], "mlp_layer_types"):
        return bool(at([int(each != "dense") for each in types], number, "mlp_layer_types"))
    if isinstance(frequency, list):
        return bool(at(frequency, number, "moe_layer_freq"))
    every = fields.count("moe_layer_freq", default=1)
    return number >= first and number % every == 0 and (number + 1) % step == 0 and number not in dense


def _experts(fields: Fields, model: ModelConfig) -> Experts:
    count, active = fields.count(*EXPERTS), fields.count(*ACTIVE)
    if active > count:
        raise InputError(f"a token cannot use {active} of {count} experts")
    width = fields.count("moe_intermediate_size", "expert_intermediate_size", default=model.intermediate_size)
    shared_experts = fields.count(*SHARED_EXPERTS, default=0)
    return Experts(
        layers=1,
        count=count,
        active=active,
        width=width,
        shared_width=fields.count(*SHARED_WIDTH, default=0) or shared_experts * width,
        latent_size=fields.count("moe_latent_size", "routed_expert_hidden_size", default=0),
    )


def _searched_layer(layer: Fields, model: ModelConfig) -> Iterator[Block]:
    """Llama-Nemotron's layers came out of a search, so each has its own sizes and may lack a block."""
    attention, mlp = layer.section("attention"), layer.section("ffn")
    if not attention.flag("no_op"):
        yield Attention(
            layers=1,
            heads=model.heads,
            kv_heads=math.ceil(model.heads / attention.count("n_heads_in_group")),
            head_dim=model.head_dim,
            v_head_dim=model.head_dim,
        )
    if not mlp.flag("no_op"):
        width = 2 / 3 * (mlp.get(Positive, "ffn_mult") or 4) * model.hidden_size
        yield Mlp(layers=1, width=256 * math.ceil(int(width) / 256))
    for block in (attention, mlp):
        if not block.flag("no_op") and block.unread():
            raise InputError(f"block_configs sets {', '.join(block.unread())}, which Cascade cannot model")
