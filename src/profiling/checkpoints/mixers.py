"""Read the block that mixes tokens in a layer: some kind of attention, or a recurrence."""

from typing import Literal

from cascade.config.checkpoint import (
    Attention,
    Block,
    CompressedAttention,
    Indexer,
    LatentAttention,
    Recurrent,
)
from cascade.config.schema import ModelConfig
from cascade.errors import InputError
from profiling.checkpoints.fields import Fields

_GLOBAL_TYPES = ("full_attention", "attention", "deepseek_sparse_attention")
_LOCAL_TYPES = ("sliding_attention", "chunked_attention")
_WINDOW_KEYS = ("sliding_window", "sliding_window_size", "attention_chunk_size")
_QK_NORM_FAMILIES = ("qwen3", "minimax_m", "gemma3", "gemma4")


def layer_types(fields: Fields, model: ModelConfig) -> list[str]:
    """Return each layer's type in Transformers' words, whichever way the file gives them."""

    def where(usual: list[bool], other: str) -> list[str]:
        return ["full_attention" if each else other for each in usual]

    numbers = range(model.layers)
    interval = fields.count("full_attention_interval", default=0)
    has_window = all([_window(fields, model), fields.get(bool, "use_sliding_window") is not False])
    pattern = fields.get(object, "sliding_window_pattern", "_sliding_window_pattern")
    first_with_window = fields.count("max_window_layers", default=0)
    if given := fields.get(list[str], "layer_types"):
        return given
    if slides := fields.get(list[int], "hybrid_layer_pattern"):
        return where([not each for each in slides], "sliding_attention")
    if full := fields.get(list[int], "attn_type_list"):
        return where([bool(each) for each in full], "lightning_attention")
    if kda := fields.section("linear_attn_config").get(list[int], "kda_layers"):
        return where([number + 1 not in kda for number in numbers], "kda")
    if full := fields.get(list[int], "full_attn_idxs"):
        return where([number in full for number in numbers], "conv")
    if interval:
        return where([(number + 1) % interval == 0 for number in numbers], "linear_attention")
    if fields.count("attention_chunk_size", default=0):  # in Llama 4, every fourth layer sees everything
        return where([number % 4 == 3 for number in numbers], "chunked_attention")
    if has_window and pattern:
        period = fields.count("sliding_window_pattern", "_sliding_window_pattern")
        return where([(number + 1) % period == 0 for number in numbers], "sliding_attention")
    return where([not has_window or number < first_with_window for number in numbers], "sliding_attention")


def mixer(fields: Fields, model: ModelConfig, number: int, layer_type: str) -> Block:
    match layer_type:
        case "linear_attention" if fields.count("linear_num_value_heads", default=0):
            return _gated_delta(fields)
        case "mamba" | "linear_attention" if fields.count("mamba_num_heads", "mamba_n_heads", default=0):
            return _mamba2(fields)
        case "kda":
            return _kda(fields.section("linear_attn_config"))
        case "conv":
            return _recurrent("conv", model.hidden_size, 1, 0, 0, fields.count("conv_L_cache"), False)
        case _ if layer_type in (*_GLOBAL_TYPES, *_LOCAL_TYPES):
            if ratios := fields.get(list[int], "compress_ratios"):
                return _compressed(fields, model, at(ratios, number, "compress_ratios"))
            if fields.count("kv_lora_rank", default=0):
                return _latent(fields, model, number)
            return _attention(fields, model, number, layer_type)
    raise InputError(f"layer {number} is of type {layer_type}, which Cascade cannot model in this family")


def at(values: list[int], number: int, key: str) -> int:
    """Return one layer's entry. A list may go on past the last layer, for layers that draft tokens."""
    if number >= len(values):
        raise InputError(f"{key} has {len(values)} entries, and the model has more layers")
    return values[number]


def _window(fields: Fields, model: ModelConfig) -> int:
    """Return the window's length, or 0 if it holds the whole context."""
    tokens = fields.count(*_WINDOW_KEYS, default=0)
    return tokens if tokens < model.context_tokens else 0


def _attention(fields: Fields, model: ModelConfig, number: int, layer_type: str) -> Attention:
    """Some families give their local or their global layers heads of their own."""
    is_local = layer_type in _LOCAL_TYPES
    if is_local:
        fields.count(*_WINDOW_KEYS)  # such a layer must say how long its window is
        heads = fields.count("swa_num_attention_heads", default=model.heads)
        kv_heads = fields.count("swa_num_key_value_heads", default=model.kv_heads)
        head_dim = fields.count("swa_head_dim", default=model.head_dim)
        v_head_dim = fields.count("swa_v_head_dim", "v_head_dim", default=head_dim)
    else:
        heads, kv_heads = model.heads, fields.count("num_global_key_value_heads", default=model.kv_heads)
        head_dim = fields.count("global_head_dim", default=model.head_dim)
        v_head_dim = fields.count("v_head_dim", default=head_dim)
    return Attention(
        layers=1,
        heads=heads,
        kv_heads=kv_heads,
        head_dim=head_dim,
        v_head_dim=v_head_dim,
        window_tokens=_window(fields, model) if is_local else 0,
        gated=fields.flag("attn_output_gate", "attention_output_gate"),
        qk_norm=fields.family.startswith(_QK_NORM_FAMILIES),
        indexer=_block_indexer(fields.section("sparse_attention_config"), number),
    )


def _block_indexer(sparse: Fields, number: int) -> Indexer | None:
    """MiniMax-M3's, which picks whole blocks of tokens."""
    by_layer = sparse.get(list[int], "sparse_attention_freq")
    if not sparse or (by_layer and not at(by_layer, number, "sparse_attention_freq")):
        return None
    picked_tokens = sparse.count("sparse_topk_blocks") * sparse.count("sparse_block_size")
    return Indexer(sparse.count("sparse_num_index_heads"), sparse.count("sparse_index_dim"), picked_tokens)


def _indexer(fields: Fields) -> Indexer:
    return Indexer(fields.count("index_n_heads"), fields.count("index_head_dim"), fields.count("index_topk"))


def _latent(fields: Fields, model: ModelConfig, number: int) -> LatentAttention:
    shares = [int(each == "shared") for each in fields.get(list[str], "indexer_types") or []]
    return LatentAttention(
        layers=1,
        heads=model.heads,
        q_rank=fields.count("q_lora_rank", default=0),
        kv_rank=fields.count("kv_lora_rank"),
        rope_dim=fields.count("qk_rope_head_dim"),
        nope_dim=fields.count("qk_nope_head_dim"),
        v_head_dim=fields.count("v_head_dim"),
        gated=fields.flag("mla_use_output_gate"),
        indexer=_indexer(fields) if fields.count("index_topk", default=0) else None,
        shares_index=bool(shares and at(shares, number, "indexer_types")),
    )


def _compressed(fields: Fields, model: ModelConfig, ratio: int) -> CompressedAttention:
    if ratio not in (0, 4, 128):
        raise InputError(f"compress_ratios holds {ratio}, and NVIDIA measured only 4 and 128")
    return CompressedAttention(
        layers=1,
        heads=model.heads,
        head_dim=model.head_dim,
        rope_dim=fields.count("qk_rope_head_dim"),
        q_rank=fields.count("q_lora_rank"),
        o_rank=fields.count("o_lora_rank"),
        o_groups=fields.count("o_groups"),
        window_tokens=fields.count("sliding_window"),
        ratio=ratio,
        indexer=_indexer(fields),
    )


def _gated_delta(fields: Fields) -> Recurrent:
    keys = ("num_value_heads", "value_head_dim", "num_key_heads", "key_head_dim", "conv_kernel_dim")
    heads, head_dim, groups, state_dim, conv_tokens = (fields.count(f"linear_{key}") for key in keys)
    # vLLM heeds this key in Qwen3.5, and not in Qwen3-Next.
    float32 = fields.get(str, "mamba_ssm_dtype") == "float32" and fields.family != "qwen3_next"
    return _recurrent("gated_delta", heads, head_dim, groups, state_dim, conv_tokens, float32)


def _mamba2(fields: Fields) -> Recurrent:
    return _recurrent(
        "mamba2",
        fields.count("mamba_num_heads", "mamba_n_heads"),
        fields.count("mamba_head_dim", "mamba_d_head"),
        fields.count("n_groups", "mamba_n_groups"),
        fields.count("ssm_state_size", "mamba_d_state"),
        fields.count("conv_kernel", "mamba_d_conv"),
        fields.family == "nemotron_h" and fields.get(str, "mamba_ssm_cache_dtype") in (None, "float32"),
    )


def _kda(linear: Fields) -> Recurrent:
    heads, head_dim = linear.count("num_heads"), linear.count("head_dim")
    return _recurrent("kda", heads, head_dim, heads, head_dim, linear.count("short_conv_kernel_size"), True)


def _recurrent(
    kind: Literal["gated_delta", "kda", "mamba2", "conv"],
    heads: int,
    head_dim: int,
    groups: int,
    state_dim: int,
    conv_tokens: int,
    float32_state: bool,
) -> Recurrent:
    return Recurrent(
        layers=1,
        kind=kind,
        heads=heads,
        head_dim=head_dim,
        groups=groups,
        state_dim=state_dim,
        conv_tokens=conv_tokens,
        float32_state=float32_state,
    )
