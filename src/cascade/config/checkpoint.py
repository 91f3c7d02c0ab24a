"""What a model's config.json says beyond the shape of a dense transformer: its blocks and its precisions.

A layer is usually two blocks: one that mixes tokens, such as attention, and an MLP or experts after it.
"""

from typing import Literal

import msgspec

WeightDtype = Literal["int4", "mxfp4", "nvfp4", "int8", "fp8", "bfloat16"]
Part = Literal["attention", "mlp", "shared_expert", "experts"]  # a checkpoint quantizes each, or does not


class Indexer(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Makes attention sparse: it scores the context with small heads, and picks the tokens to attend to."""

    heads: int
    head_dim: int
    picked_tokens: int


class _Block(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True, tag=True):
    layers: int  # how many layers have this block


class Attention(_Block, frozen=True, kw_only=True):
    heads: int
    kv_heads: int
    head_dim: int
    v_head_dim: int
    window_tokens: int = 0  # 0 for the whole context
    gated: bool = False
    qk_norm: bool = False
    indexer: Indexer | None = None


class LatentAttention(_Block, frozen=True, kw_only=True):
    """MLA: all heads share one cached vector of `kv_rank` + `rope_dim` values a token."""

    heads: int
    q_rank: int  # 0 where queries are projected in one step
    kv_rank: int
    rope_dim: int
    nope_dim: int
    v_head_dim: int
    gated: bool = False
    indexer: Indexer | None = None
    shares_index: bool = False  # it reuses the tokens that an earlier layer's indexer picked


class CompressedAttention(_Block, frozen=True, kw_only=True):
    """DeepSeek-V4's: a window of tokens, and one cached vector for each `ratio` tokens of the context."""

    heads: int
    head_dim: int
    rope_dim: int
    q_rank: int
    o_rank: int
    o_groups: int
    window_tokens: int
    ratio: int  # 0 for the window alone
    indexer: Indexer


class Recurrent(_Block, frozen=True, kw_only=True):
    """Keeps a state of fixed size: a convolution's last inputs, and `head_dim` × `state_dim` values a head."""

    kind: Literal["gated_delta", "kda", "mamba2", "conv"]
    heads: int
    head_dim: int
    groups: int  # of heads that share their keys and queries, which Mamba calls B and C
    state_dim: int
    conv_tokens: int
    float32_state: bool = False


class Mlp(_Block, frozen=True, kw_only=True):
    width: int
    gated: bool = True


class Experts(_Block, frozen=True, kw_only=True):
    count: int
    active: int  # for each token
    width: int
    shared_width: int = 0  # of the MLP that every token passes through
    latent_size: int = 0  # where the experts work on a projection narrower than the hidden size
    gated: bool = True


Block = Attention | LatentAttention | CompressedAttention | Recurrent | Mlp | Experts


class Checkpoint(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    blocks: tuple[Block, ...] = ()  # empty for a dense transformer, which the `model.` keys describe
    residual_streams: int = 1  # more with hyper-connections
    tied_embeddings: bool = False
    weight_dtype: WeightDtype = "bfloat16"  # of the experts, or else of the MLPs
    other_dtypes: tuple[tuple[Part, WeightDtype], ...] = ()  # of the parts that differ
    int4_group_size: int = 128  # values to a 16-bit scale
    fp8_blocks: bool = False  # FP8 has a scale for each block of a matrix
    kv_cache_dtype: Literal["fp8", "bfloat16"] = "bfloat16"
    left_out: tuple[str, ...] = ()  # what the file holds and Cascade does not model
