"""The kernels that mix tokens. Unlike the others, they treat a step's prefills and its decodes apart."""

import math
from typing import Any, NamedTuple

from msgspec.structs import replace

from cascade.config.checkpoint import (
    Attention,
    CompressedAttention,
    LatentAttention,
    Recurrent,
)
from cascade.config.schema import HardwareConfig, ModelConfig
from cascade.errors import InputError
from profiling import kernel_tables
from profiling.kernel_tables import NO_DATA, Kernel, Tables, encode
from profiling.matrices import dtype_of, kv_dtype_of, per_gpu

MixerBlock = Attention | LatentAttention | CompressedAttention | Recurrent

# The attention shapes that were measured on every GPU, besides those with a KV head to each head.
MEASURED_HEAD_DIM = 128
MEASURED_KV_HEADS = (1, 2, 4, 8)
# Latent attention was measured whole, in these models: by hidden size, query rank and width of a value.
DEEPSEEK_V3, GLM_5 = (7168, 1536, 128), (6144, 2048, 256)
SOUND_LATENT_TABLES = ("b200_sxm", "0.24.0")
# A table of prefills is doubted if one token takes this many decodes' time. From this length on, work
# outweighs launches.
DOUBTED_PREFILL, LONG_PREFILL_TOKENS = 4, 8192
# The library's kinds for each recurrence, and its kernels for a prefill and for a decode.
RECURRENCES = {
    "gated_delta": (
        "Gdn",
        ("causal_conv1d_fn", "chunk_gated_delta_rule"),
        ("causal_conv1d_update", "fused_sigmoid_gating_delta_rule_update"),
    ),
    "kda": ("Kda", ("causal_conv1d_fn_qkv3", "flashkda_fwd"), ("fused_kda_decode",)),
    "mamba2": (
        "Mamba2",
        ("causal_conv1d_fn", "mamba_chunk_scan_combined"),
        ("causal_conv1d_update", "selective_state_update"),
    ),
    "conv": ("Mamba2", ("causal_conv1d_fn",), ("causal_conv1d_update",)),
}


class Mixer(NamedTuple):
    prefill: list[Kernel]
    decode: list[Kernel]
    note: str = ""  # where the times are not those measured for this block


class MixerTimes:
    """A block's times over all of its layers. `notes` says where they are not as NVIDIA measured them."""

    def __init__(
        self, block: MixerBlock, model: ModelConfig, hardware: HardwareConfig, tables: Tables
    ) -> None:
        mixer = _kernels(block, model, hardware, tables)
        if not _can_time(mixer, tables):
            raise InputError(_refusal(block, model, hardware, tables))
        self._tables, self._prefill, self._decode = tables, encode(mixer.prefill), encode(mixer.decode)
        self._timed_whole = includes_matrices(block)
        self.notes = [mixer.note] if mixer.note else []
        # A prefill of one token does the work of one decode.
        self._least_ms, one_token_ms = (
            tables.decode_ms(self._decode, 1, 2),
            tables.prefill_ms(self._prefill, 1),
        )
        is_plain = mixer.prefill[0].kind == "ContextAttention"
        # The library adds the rotation, the norms and the cache's write to prefills alone. Decodes run them too.
        self._small_kernels_ms = max(one_token_ms - self._least_ms, 0.0) * is_plain
        self._overhead_ms = (
            _overhead_ms(mixer, tables) if mixer.decode[0].kind == "MlaModuleGeneration" else 0.0
        )
        if self._overhead_ms:
            self.notes.append(
                "latent attention is shortened, since B200's table shows this one to hold overhead"
            )
        self._holds_launches = one_token_ms > DOUBTED_PREFILL * self._least_ms and not is_plain
        if self._holds_launches:
            self.notes.append(
                "short prefills are scaled from long ones, since their table holds launch overhead"
            )

    def step_ms(self, chunk_tokens: int, prefix_tokens: int, decodes: int, context_tokens: int) -> float:
        ms = self._prefill_ms(chunk_tokens, prefix_tokens) if chunk_tokens else self._small_kernels_ms
        ms -= self._overhead_ms
        if decodes:
            ms += self._tables.decode_ms(self._decode, decodes, context_tokens // decodes)
        # A block that was timed whole launches its matrix products once, for prefill and decodes together.
        return ms - self._least_ms if chunk_tokens and decodes and self._timed_whole else ms

    def _prefill_ms(self, chunk_tokens: int, prefix_tokens: int) -> float:
        ms = self._table_ms(chunk_tokens, prefix_tokens)
        if not self._holds_launches or chunk_tokens >= LONG_PREFILL_TOKENS:
            return ms
        long_ms = self._table_ms(LONG_PREFILL_TOKENS, prefix_tokens)
        return min(ms, self._least_ms + (long_ms - self._least_ms) * chunk_tokens / LONG_PREFILL_TOKENS)

    def _table_ms(self, chunk_tokens: int, prefix_tokens: int) -> float:
        """A prefix only adds work. The library takes a share of the whole prompt's time, which can be less."""
        return max(self._tables.prefill_ms(self._prefill, chunk_tokens, each) for each in {0, prefix_tokens})


def _overhead_ms(mixer: Mixer, own: Tables) -> float:
    """How much longer one decode takes than on B200, beyond all that slower memory can explain.

    vLLM 0.24's tables of latent attention hold a fixed overhead on every GPU but B200: when NVIDIA measured
    GB300 again under 0.27, its times fell by half, to B200's.
    """
    sound, decode = kernel_tables.tables(*SOUND_LATENT_TABLES), encode(mixer.decode)
    most_ms = sound.decode_ms(decode, 1, 2) * max(sound.memory_bytes_s / own.memory_bytes_s, 1)
    return max(own.decode_ms(decode, 1, 2) - most_ms, 0.0)


def includes_matrices(block: MixerBlock) -> bool:
    """Whether NVIDIA timed the block whole, with the matrix products around its attention."""
    return not isinstance(block, Recurrent) and (
        not isinstance(block, Attention) or block.indexer is not None
    )


def _kernels(block: MixerBlock, model: ModelConfig, hardware: HardwareConfig, tables: Tables) -> Mixer:
    dtype, kv_dtype = dtype_of("attention", model, hardware), kv_dtype_of(model, hardware)
    common = {"scale_factor": block.layers, "kv_cache_dtype": kv_dtype, "fmha_quant_mode": "bfloat16"}
    if includes_matrices(block):
        table = {"fp8": "fp8_block"}.get(dtype, dtype) if tables.computes_in(dtype) else "bfloat16"
        common |= {"num_heads": per_gpu(block.heads, model), "gemm_quant_mode": table}
    match block:
        case Recurrent():
            mixer = _recurrence(block, model)
        case LatentAttention():
            mixer = _latent(block, model, common)
        case CompressedAttention():
            mixer = _compressed(block, model, common)
        case Attention():
            mixer = _attention(block, model, common)
            if not block.indexer and not _is_measured(mixer, tables):
                mixer = _by_nearest_shape(mixer)
    return mixer if _is_measured(mixer, tables) else mixer._replace(note=f"{_name(block)} is estimated")


def _name(block: MixerBlock) -> str:
    match block:
        case Recurrent():
            return f"the {block.kind} recurrence"
        case CompressedAttention():
            return "compressed attention"
        case LatentAttention():
            return "sparse latent attention" if block.indexer else "latent attention"
        case Attention():
            return (
                "sparse attention"
                if block.indexer
                else "windowed attention"
                if block.window_tokens
                else "attention"
            )


def _can_time(mixer: Mixer, tables: Tables) -> bool:
    try:
        return tables.prefill_ms(encode(mixer.prefill), 1) + tables.decode_ms(encode(mixer.decode), 1, 2) > 0
    except NO_DATA:
        return False


def _refusal(block: MixerBlock, model: ModelConfig, hardware: HardwareConfig, tables: Tables) -> str:
    lack = f"NVIDIA has no kernel data for {model.name}'s {_name(block)} on {hardware.gpu}"
    for other in ("bfloat16", "fp8"):
        if _can_time(_kernels(block, model, replace(hardware, kv_cache_dtype=other), tables), tables):
            return f"{lack} with this cache: set hardware.kv_cache_dtype={other}"
    return f"{lack}: choose other hardware"


def hyper_connections(streams: int, model: ModelConfig) -> list[Kernel]:
    fields = {
        "scale_factor": model.layers,
        "hc_mult": streams,
        "hidden_size": model.hidden_size,
        "architecture": "DeepseekV4ForCausalLM",
        "sinkhorn_iters": 20,
        "quant_mode": "bfloat16",
        "seq_split": 1,
    }
    return [Kernel("Mhc", fields | {"op": end}) for end in ("pre", "post")]


def _is_measured(mixer: Mixer, tables: Tables) -> bool:
    prefills = all(tables.is_measured(kernel) for kernel in mixer.prefill)
    return prefills and all(tables.is_measured(kernel, decoding=True) for kernel in mixer.decode)


def _pair(prefill: str, decode: str, fields: dict[str, Any], note: str = "") -> Mixer:
    return Mixer([Kernel(prefill, fields)], [Kernel(decode, fields)], note)


def _attention(block: Attention, model: ModelConfig, common: dict[str, Any]) -> Mixer:
    if block.indexer:
        sparse = {
            "num_kv_heads": per_gpu(block.kv_heads, model),
            "hidden_size": model.hidden_size,
            "head_dim": block.head_dim,
            "v_head_dim": block.v_head_dim,
            "index_n_heads": block.indexer.heads,
            "index_head_dim": block.indexer.head_dim,
            "index_topk": block.indexer.picked_tokens,
            "block_size": 128,
            "dsa_architecture": "GlmMoeDsaForCausalLM",
            "dsa_scale_k": 1.0,
        }
        return _pair("MsaContext", "MsaGeneration", common | sparse)
    fields = {
        "n": per_gpu(block.heads, model),
        "n_kv": per_gpu(block.kv_heads, model),
        "head_size": block.head_dim,
        "window_size": block.window_tokens,
        "use_qk_norm": block.qk_norm,
        "cp_size": 1,
        "lane_order": ["default"],
    }
    return _pair("ContextAttention", "GenerationAttention", common | fields)


def _by_nearest_shape(mixer: Mixer) -> Mixer:
    """Regroup the heads into a measured shape. Prefill keeps its arithmetic, and decode the bytes it reads."""
    (prefill,), (decode,) = mixer.prefill, mixer.decode
    fields = prefill.fields
    query_width, kv_width = (fields[key] * fields["head_size"] / MEASURED_HEAD_DIM for key in ("n", "n_kv"))
    heads, kv_heads = nearest_heads(query_width, kv_width)
    shape = {"n": heads, "n_kv": kv_heads, "head_size": MEASURED_HEAD_DIM}
    return Mixer(
        [prefill.with_fields(**shape, scale_factor=fields["scale_factor"] * query_width / heads)],
        [decode.with_fields(**shape, scale_factor=fields["scale_factor"] * kv_width / kv_heads)],
        "attention is scaled from another shape",
    )


def nearest_heads(query_width: float, kv_width: float) -> tuple[int, int]:
    """Return the measured numbers of heads and KV heads nearest to these widths, which count measured heads."""
    heads = math.ceil(query_width)
    choices = (count for count in (*MEASURED_KV_HEADS, heads) if count <= heads)
    return heads, min(choices, key=lambda count: abs(count - kv_width))


def _latent(block: LatentAttention, model: ModelConfig, common: dict[str, Any]) -> Mixer:
    shape = (model.hidden_size, block.q_rank, block.v_head_dim)
    is_glm = block.indexer is not None and shape == GLM_5
    note = "" if is_glm or shape == DEEPSEEK_V3 else "latent attention is timed at DeepSeek-V3's sizes"
    if block.indexer is None:
        return _pair(
            "MlaModuleContext", "MlaModuleGeneration", common | {"native_num_heads": block.heads}, note
        )
    sparse = {
        "architecture": "GlmMoeDsaForCausalLM" if is_glm else "DeepseekV32ForCausalLM",
        "index_topk": block.indexer.picked_tokens,
        "cp_size": 1,
        "full_frac": 1.0,
        "attn_projection_quant_modes": dict.fromkeys(("q", "kv", "o", "indexer"), common["gemm_quant_mode"]),
    }
    note = "layers that share an index are timed as if each made its own" if block.shares_index else note
    return _pair("DsaContext", "DsaGeneration", common | sparse, note)


def _compressed(block: CompressedAttention, model: ModelConfig, common: dict[str, Any]) -> Mixer:
    fields = {
        "attn_kind": "Csa" if block.ratio == 4 else "Hca",
        "gemm_quant_mode": "fp8_block",  # the only precision measured
        "native_heads": block.heads,
        "tp_size": model.tensor_parallel,
        "architecture": "DeepseekV4ForCausalLM",
        "cp_size": 1,
        "window_size": block.window_tokens,
        "hidden_size": model.hidden_size,
        "q_lora_rank": block.q_rank,
        "o_lora_rank": block.o_rank,
        "head_dim": block.head_dim,
        "rope_head_dim": block.rope_dim,
        "index_n_heads": block.indexer.heads,
        "index_head_dim": block.indexer.head_dim,
        "index_topk": block.indexer.picked_tokens,
        "o_groups": per_gpu(block.o_groups, model),
    }
    note = "" if common["gemm_quant_mode"] == "fp8_block" else "attention is timed with fp8 weights"
    return _pair("Dsv4Context", "Dsv4Generation", common | fields, note)


def _recurrence(block: Recurrent, model: ModelConfig) -> Mixer:
    kind, prefill, decode = RECURRENCES[block.kind]
    heads, groups = per_gpu(block.heads, model), per_gpu(block.groups, model)
    fields: dict[str, Any] = {
        "scale_factor": block.layers,
        "d_model": model.hidden_size,
        "d_conv": block.conv_tokens,
    }
    if kind == "Mamba2":
        fields |= {
            "nheads": heads,
            "head_dim": block.head_dim,
            "n_groups": groups,
            "d_state": block.state_dim,
        }
        fields |= {"chunk_size": 128}
    else:
        fields |= {"num_v_heads": heads, "head_v_dim": block.head_dim}
        fields |= {"num_k_heads": groups, "head_k_dim": block.state_dim}
        fields |= {"mamba_ssm_dtype": "float32"} if kind == "Gdn" else {"draft_tokens": 0}
    return Mixer(
        [Kernel(kind, fields | {"kernel_source": source, "phase": "context"}) for source in prefill],
        [Kernel(kind, fields | {"kernel_source": source, "phase": "generation"}) for source in decode],
    )
