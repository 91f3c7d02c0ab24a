"""Read a model from its Hugging Face config.json."""

import json
import math
import re
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from cascade.config.checkpoint import (
    Attention,
    Block,
    Checkpoint,
    CompressedAttention,
    Experts,
    LatentAttention,
    Mlp,
    Part,
    Recurrent,
)
from cascade.config.schema import ModelConfig, Positive
from cascade.errors import InputError
from profiling.checkpoints import files
from profiling.checkpoints.fields import Fields
from profiling.checkpoints.layers import read_blocks, single_block_layers
from profiling.checkpoints.quantization import with_precisions
from profiling.matrices import blocks_of

# The keys of `model.` that the file gives.
SHAPE_KEYS = (
    *("layers", "hidden_size", "intermediate_size", "heads"),
    *("kv_heads", "head_dim", "vocab_size", "context_tokens"),
)
MAX_LAYERS = 10_000

# Each quantity's usual key, then what other model families call it.
LAYERS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers")
HIDDEN_SIZE = ("hidden_size", "n_embd", "n_embed", "d_model")
INTERMEDIATE_SIZE = ("intermediate_size", "ffn_hidden_size", "ffn_dim", "n_inner", "block_ff_dim")
HEADS = ("num_attention_heads", "n_head", "n_heads")
KV_HEADS = ("num_key_value_heads", "num_kv_heads", "n_head_kv", "multi_query_group_num")
HEAD_DIM = ("head_dim", "attention_head_dim", "kv_channels", "qk_nope_head_dim")
VOCAB_SIZE = ("vocab_size", "padded_vocab_size")
CONTEXT = ("max_position_embeddings", "n_positions", "max_seq_len", "max_sequence_length", "seq_length")

# Families whose MLP has two matrices, where a gated one has three.
UNGATED = (
    *("bloom", "falcon", "gpt2", "gpt_bigcode", "gpt_neox", "gptj"),
    *("mpt", "nemotron", "opt", "phi", "starcoder2"),
)
REFUSED = {
    "is_encoder_decoder": "models with an encoder",
    "cross_attention_layers": "cross-attention",
    "num_kv_shared_layers": "layers that share another's KV cache",
    "hidden_size_per_layer_input": "embeddings for each layer",
    "zero_expert_num": "experts that do nothing",
    "block_types": "RecurrentGemma's layers",
}
ENCODERS = {"vision_config": "the image encoder", "audio_config": "the audio encoder"}
# A key that nothing has read is reported if it seems to shape the layers, and not only the values in them.
_RECURRENT_KEY = r"mamba_|ssm_|linear_conv_|conv_L"
_SHAPING_KEY = r"expert|moe|window|sparse|sliding|compress|attn_res|attention_type|layer_type|local_att"
_HARMLESS_KEY = r"loss|rout(er|ing)|norm|bias|scal|group|overlap|dtype|rope|dropout|img_"


def resolve_model(model: ModelConfig, keep: Collection[str] = ()) -> ModelConfig:
    """Return the model that `model.config` describes, if it is set. The keys in `keep` win over the file."""
    if model.config is None:
        return model
    path = files.find_config(model.config)
    try:
        return _read(path, model, keep)
    except OSError as error:
        hint = "".join(f", such as {name}" for name in files.nearest_shipped(model.config))
        raise InputError(
            f"{path}: {error.strerror}; model.config takes a local config.json, "
            f"or the name of one that ships with NVIDIA's kernel data{hint}"
        ) from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _read(path: Path, given: ModelConfig, keep: Collection[str]) -> ModelConfig:
    fields = Fields.of_language_model(files.read_object(path))
    for key, feature in REFUSED.items():
        if fields.get(object, key):
            raise InputError(f"{key} is set: Cascade cannot model {feature}")
    model = replace(given, name=files.model_name(path), config=None, paper=None, **_shape(fields))
    blocks = read_blocks(fields, model)
    _require_known_mixers(fields, blocks)
    checkpoint = Checkpoint(
        blocks=() if _is_dense(blocks, model) else blocks,
        residual_streams=fields.count("hc_mult", default=1),
        tied_embeddings=fields.flag("tie_word_embeddings", "tie_embedding"),
        kv_cache_dtype="fp8" if isinstance(blocks[0], CompressedAttention) else "bfloat16",
    )
    checkpoint = with_precisions(checkpoint, fields, files.read_modelopt(path), _layers_by_part(blocks))
    checkpoint = replace(checkpoint, left_out=tuple(_left_out(fields)))
    changes = {key: getattr(given, key) for key in keep if getattr(given, key) != getattr(model, key)}
    if checkpoint.blocks and (fixed := sorted(changes.keys() - {"context_tokens", "vocab_size"})):
        raise InputError(f"model.{fixed[0]} can change only a dense transformer: edit a copy of the file")
    return replace(model, checkpoint=checkpoint, **changes)


def _shape(fields: Fields) -> dict[str, int]:
    layers = fields.count(*LAYERS, default=len(single_block_layers(fields)) or None)
    if layers > MAX_LAYERS:
        raise InputError(f"it has {layers:,} layers, and Cascade reads at most {MAX_LAYERS:,}")
    hidden_size, heads = fields.count(*HIDDEN_SIZE), fields.count(*HEADS)
    multi_query = fields.flag("multi_query") and not fields.flag("new_decoder_architecture")
    kv_heads = 1 if multi_query else fields.count(*KV_HEADS, default=heads)
    if heads % kv_heads:
        raise InputError(f"{heads} attention heads cannot be shared evenly among {kv_heads} KV heads")
    return {
        "layers": layers,
        "hidden_size": hidden_size,
        "intermediate_size": _intermediate_size(fields, hidden_size),
        "heads": heads,
        "kv_heads": kv_heads,
        "head_dim": fields.count(*HEAD_DIM, default=None if hidden_size % heads else hidden_size // heads),
        "vocab_size": fields.count(*VOCAB_SIZE),
        "context_tokens": _context_tokens(fields),
    }


def _intermediate_size(fields: Fields, hidden_size: int) -> int:
    if fields.family in UNGATED:  # the gated width that has as many weights
        return round(fields.count(*INTERMEDIATE_SIZE, default=4 * hidden_size) * 2 / 3)
    if fields.get(list, "block_configs"):  # each layer has its own
        return fields.count(*INTERMEDIATE_SIZE, default=4 * hidden_size)
    width = fields.count(*INTERMEDIATE_SIZE, "moe_intermediate_size")
    if fields.flag("block_auto_adjust_ff_dim"):  # LFM2 gives the ungated width
        multiple = fields.count("block_multiple_of", default=256)
        return multiple * math.ceil(width * 2 // 3 / multiple)
    return width


def _context_tokens(fields: Fields) -> int:
    """Return the context's length with any YaRN scaling, which max_position_embeddings often leaves out."""
    tokens = fields.count(*CONTEXT)
    rope: Any = fields.get(object, "rope_scaling") or fields.get(object, "rope_parameters")
    if not isinstance(rope, dict) or rope.get("rope_type", rope.get("type")) != "yarn":
        return tokens
    try:
        factor = msgspec.convert(rope.get("factor", 1), Positive, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"YaRN's factor is {json.dumps(rope['factor'])}, not a positive number") from error
    return max(tokens, int(factor * Fields(rope).count("original_max_position_embeddings", default=tokens)))


def _require_known_mixers(fields: Fields, blocks: tuple[Block, ...]) -> None:
    if not any(isinstance(block, Attention | LatentAttention | CompressedAttention) for block in blocks):
        raise InputError("no layer has attention, and Cascade cannot model a cache that holds no tokens")
    if fields.get(list, "layer_types") or any(isinstance(block, Recurrent) for block in blocks):
        return
    for key, value in fields.unread().items():
        if re.match(_RECURRENT_KEY, key):
            raise InputError(
                f"{key} is {value}: Cascade cannot model this family's state-space or linear-attention layers"
            )


def _is_dense(blocks: tuple[Block, ...], model: ModelConfig) -> bool:
    """Whether the keys of `model.` say it all. A norm on queries and keys is too small to count."""
    plain = [replace(block, qk_norm=False) if isinstance(block, Attention) else block for block in blocks]
    return tuple(plain) == blocks_of(replace(model, checkpoint=Checkpoint()))


def _layers_by_part(blocks: tuple[Block, ...]) -> dict[Part, int]:
    layers: Counter[Part] = Counter()
    for block in blocks:
        if not isinstance(block, Experts):
            layers["mlp" if isinstance(block, Mlp) else "attention"] += block.layers
            continue
        layers["experts"] += block.layers
        if block.shared_width:
            layers["shared_expert"] += block.layers
    return layers


def _left_out(fields: Fields) -> Iterator[str]:
    for key in fields.unread():
        if key in ENCODERS:
            yield ENCODERS[key]
        elif re.search(_SHAPING_KEY, key) and not re.search(_HARMLESS_KEY, key):
            yield f"its key {key}"
