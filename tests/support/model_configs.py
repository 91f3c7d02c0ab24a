"""Small config.json files, one for each kind of layer."""

import json

DENSE = {
    "num_hidden_layers": 4,
    "hidden_size": 1024,
    "intermediate_size": 2048,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "vocab_size": 2048,
    "max_position_embeddings": 32768,
}


def _family(architecture, model_type, **fields):
    return DENSE | {"architectures": [architecture], "model_type": model_type} | fields


FAMILIES = {
    "tied": _family("LlamaForCausalLM", "llama", tie_word_embeddings=True),
    "all_windows": _family("MistralForCausalLM", "mistral", sliding_window=512, head_dim=128),
    "gemma2": _family("Gemma2ForCausalLM", "gemma2"),
    "gemma3": _family("Gemma3ForCausalLM", "gemma3_text", num_hidden_layers=12),
    "experts": _family("MixtralForCausalLM", "mixtral", num_local_experts=8, num_experts_per_tok=2),
    "latent": _family(
        "DeepseekV3ForCausalLM",
        "deepseek_v3",
        num_key_value_heads=8,
        **{"q_lora_rank": 768, "kv_lora_rank": 512, "qk_rope_head_dim": 64, "qk_nope_head_dim": 128},
        **{"v_head_dim": 128, "n_routed_experts": 16, "n_shared_experts": 1, "num_experts_per_tok": 2},
        **{"moe_intermediate_size": 256, "first_k_dense_replace": 1, "n_group": 1, "topk_group": 1},
    ),
    "gated_delta": _family(
        "Qwen3NextForCausalLM",
        "qwen3_next",
        **{"head_dim": 256, "linear_num_value_heads": 16, "linear_num_key_heads": 8},
        **{"linear_value_head_dim": 128, "linear_key_head_dim": 128, "linear_conv_kernel_dim": 4},
        **{"num_experts": 16, "num_experts_per_tok": 2, "moe_intermediate_size": 256},
        shared_expert_intermediate_size=512,
        mamba_ssm_dtype="float32",
    ),
    "mamba2": _family(
        "NemotronHForCausalLM",
        "nemotron_h",
        **{"hybrid_override_pattern": "M-*M", "head_dim": 128, "mamba_num_heads": 32, "mamba_head_dim": 64},
        **{"n_groups": 8, "ssm_state_size": 128, "conv_kernel": 4},
    ),
    "conv": _family(
        "Lfm2ForCausalLM",
        "lfm2",
        layer_types=["conv", "conv", "conv", "full_attention"],
        **{"conv_L_cache": 3, "block_auto_adjust_ff_dim": True, "block_multiple_of": 256},
        **{"block_dim": 1024, "conv_dim": 1024, "block_ffn_dim_multiplier": 1.0},
    ),
}


def write_config(folder, fields):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(fields))
    return str(folder)
