"""Read a dense model's shape from its Hugging Face config.json."""

import json
from pathlib import Path
from typing import Any

import msgspec

from cascade.config.schema import Count, ModelConfig, Positive
from cascade.errors import InputError

Fields = dict[str, Any]

# Each quantity's usual key, then what other model families call it.
LAYERS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers")
HIDDEN_SIZE = ("hidden_size", "n_embd", "n_embed", "d_model")
INTERMEDIATE_SIZE = ("intermediate_size", "ffn_hidden_size", "ffn_dim", "n_inner")
HEADS = ("num_attention_heads", "n_head", "n_heads")
KV_HEADS = ("num_key_value_heads", "num_kv_heads", "n_head_kv", "multi_query_group_num")
HEAD_DIM = ("head_dim", "attention_head_dim", "kv_channels")
VOCAB_SIZE = ("vocab_size", "padded_vocab_size")
CONTEXT = ("max_position_embeddings", "n_positions", "max_seq_len", "max_sequence_length", "seq_length")
EXPERTS = ("num_local_experts", "num_experts", "n_routed_experts", "moe_num_experts")
TEXT_MODEL = ("text_config", "llm_config", "language_config")

# Families whose MLP has two matrices, where a gated one has three.
UNGATED = (
    *("bloom", "falcon", "gpt2", "gpt_bigcode", "gpt_neox", "gptj"),
    *("mpt", "nemotron", "opt", "phi", "starcoder2"),
)


def resolve_model(model: ModelConfig) -> ModelConfig:
    """Replace the name, shape and context with those in `model.config`, if it is set."""
    if model.config is None:
        return model
    path = Path(model.config).expanduser()
    try:
        if path.is_dir():
            path /= "config.json"
        fields = _read(path)
        _require_dense(fields)
        return msgspec.structs.replace(model, name=_name(path), config=None, paper=None, **_shape(fields))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; model.config takes a local config.json") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _read(path: Path) -> Fields:
    """Read the language model's fields, and leave out the null ones, which mean the same as absent."""
    try:
        fields = json.loads(path.read_bytes())  # from bytes, it copes with UTF-16 and byte-order marks
    except ValueError as error:
        raise InputError(f"not valid JSON: {error}") from error
    if not isinstance(fields, dict):
        raise InputError("expected a JSON object, as in a Hugging Face config.json")
    text_model: Fields = next((fields[key] for key in TEXT_MODEL if isinstance(fields.get(key), dict)), {})
    return {key: value for level in (fields, text_model) for key, value in level.items() if value is not None}


def _require_dense(fields: Fields) -> None:
    for key, value in fields.items():
        if key in EXPERTS and value not in (0, 1):
            kind = "mixture-of-experts models"
        elif key == "kv_lora_rank" and value:
            kind = "models with latent attention (MLA)"
        elif key.startswith(("mamba_", "ssm_", "linear_conv_")):
            kind = "models with state-space or linear-attention layers"
        else:
            continue
        raise InputError(f"{key} is {value}: {kind} are not supported, only dense transformers")


def _shape(fields: Fields) -> dict[str, int]:
    layers, hidden_size, heads = (_count(fields, keys) for keys in (LAYERS, HIDDEN_SIZE, HEADS))
    multi_query = fields.get("multi_query") and not fields.get("new_decoder_architecture")
    kv_heads = 1 if multi_query else _count(fields, KV_HEADS, default=heads)
    if heads % kv_heads:
        raise InputError(f"{heads} attention heads cannot be shared evenly among {kv_heads} KV heads")
    if fields.get("model_type") in UNGATED:
        # The gated width that has as many weights.
        intermediate_size = round(_count(fields, INTERMEDIATE_SIZE, default=4 * hidden_size) * 2 / 3)
    else:
        intermediate_size = _count(fields, INTERMEDIATE_SIZE)
    return {
        "layers": layers,
        "hidden_size": hidden_size,
        "intermediate_size": intermediate_size,
        "heads": heads,
        "kv_heads": kv_heads,
        "head_dim": _count(fields, HEAD_DIM, default=None if hidden_size % heads else hidden_size // heads),
        "vocab_size": _count(fields, VOCAB_SIZE),
        "context_tokens": _context_tokens(fields),
    }


def _context_tokens(fields: Fields) -> int:
    """Return the context's length with any YaRN scaling, which max_position_embeddings often leaves out."""
    tokens = _count(fields, CONTEXT)
    rope = fields.get("rope_scaling") or fields.get("rope_parameters")
    if not isinstance(rope, dict) or rope.get("rope_type", rope.get("type")) != "yarn":
        return tokens
    try:
        factor = msgspec.convert(rope.get("factor", 1), Positive, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"YaRN's factor is {json.dumps(rope['factor'])}, not a positive number") from error
    return max(tokens, int(factor * _count(rope, ("original_max_position_embeddings",), default=tokens)))


def _count(fields: Fields, keys: tuple[str, ...], default: int | None = None) -> int:
    key = next((key for key in keys if key in fields), None)
    if key is None:
        if default is None:
            raise InputError(f"{keys[0]} is missing")
        return default
    try:
        return int(msgspec.convert(fields[key], Count, strict=False))
    except msgspec.ValidationError as error:
        raise InputError(f"{key} is {json.dumps(fields[key])}, not a whole number from 1 to 10^9") from error


def _name(path: Path) -> str:
    """Name the model after its file, or else its folder. The hub's cache keeps models--ORG--NAME/snapshots/HASH/."""
    if path.stem != "config":
        return path.stem
    folder = path.parent.resolve()
    if folder.parent.name == "snapshots":
        return folder.parent.parent.name.rpartition("--")[2]
    return folder.name or path.stem
