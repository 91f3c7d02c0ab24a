import json

import pytest
from msgspec.structs import replace

from cascade.config.schema import ModelConfig
from cascade.errors import InputError
from profiling.model_config import resolve_model

LLAMA3_8B = {
    "num_hidden_layers": 32,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 8192,
}
RESOLVED = ModelConfig(
    name="Llama-3-8B",
    config=None,
    tensor_parallel=4,
    layers=32,
    hidden_size=4096,
    intermediate_size=14336,
    heads=32,
    kv_heads=8,
    head_dim=128,
    vocab_size=128256,
    context_tokens=8192,
    paper=None,
)


@pytest.fixture
def resolve(models, tmp_path):
    def write_and_resolve(content, file="Llama-3-8B/config.json", given=None):
        path = tmp_path / file
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return resolve_model(replace(models["qwen25_72b"], config=str(tmp_path / (given or file))))

    return write_and_resolve


def test_a_named_model_is_unchanged(models):
    assert resolve_model(models["llama3_70b"]) == models["llama3_70b"]


@pytest.mark.parametrize(
    ("file", "given"),
    [
        ("Llama-3-8B/config.json", None),
        ("Llama-3-8B/config.json", "Llama-3-8B"),
        ("Llama-3-8B.json", None),
        ("models--meta-llama--Llama-3-8B/snapshots/0a1b/config.json", None),
    ],
)
def test_reads_a_file_or_its_folder(resolve, file, given):
    assert resolve(LLAMA3_8B, file, given) == RESOLVED


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_reads_windows_encodings(resolve, encoding):
    assert resolve(json.dumps(LLAMA3_8B).encode(encoding)) == RESOLVED


@pytest.mark.parametrize(
    ("fields", "changes"),
    [
        ({"head_dim": 256}, {"head_dim": 256}),
        ({"head_dim": None, "num_experts": 0, "kv_lora_rank": None}, {}),
        ({"hidden_size": "4096", "vocab_size": 128256.0}, {}),
        ({"num_key_value_heads": None}, {"kv_heads": 32}),
        ({"multi_query": True}, {"kv_heads": 1}),
        ({"multi_query": True, "new_decoder_architecture": True}, {}),
        ({"rope_scaling": {"type": "yarn", "factor": 4.0}}, {"context_tokens": 32768}),
        ({"rope_scaling": {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 2048}}, {}),
        ({"rope_scaling": {"rope_type": "llama3", "factor": 8.0}}, {}),
    ],
)
def test_optional_fields(resolve, fields, changes):
    assert resolve(LLAMA3_8B | fields) == replace(RESOLVED, **changes)


def test_a_multimodal_model_gives_its_text_model(resolve):
    assert resolve({"hidden_size": 1152, "text_config": LLAMA3_8B, "vision_config": {}}) == RESOLVED


def test_gpt2_has_other_keys_and_an_ungated_mlp(resolve):
    fields = {"n_layer": 12, "n_embd": 768, "n_head": 12, "n_positions": 1024, "vocab_size": 50257}
    model = resolve(fields | {"model_type": "gpt2", "n_inner": None})
    assert (model.layers, model.kv_heads, model.head_dim, model.context_tokens) == (12, 12, 64, 1024)
    assert 3 * model.intermediate_size == 2 * 3072


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not valid JSON"),
        (b'{\n"hidden_size": 1,\n}', "not valid JSON.*line [23]"),
        (b"\x80\x81\x82\x83", "not valid JSON"),
        ([LLAMA3_8B], "expected a JSON object"),
        (LLAMA3_8B | {"num_local_experts": 8}, "num_experts_per_tok is missing"),
        (LLAMA3_8B | {"kv_lora_rank": 512}, "qk_rope_head_dim is missing"),
        (LLAMA3_8B | {"mamba_head_dim": 64}, "mamba_head_dim is 64.*state-space"),
        (LLAMA3_8B | {"num_experts": 4, "num_experts_per_tok": 8}, "a token cannot use 8 of 4 experts"),
        (LLAMA3_8B | {"layer_types": ["rwkv"] * 32}, "layer 0 is of type rwkv"),
        (LLAMA3_8B | {"layer_types": ["full_attention"]}, "layer_types has 1 entries for 32 layers"),
        (LLAMA3_8B | {"layer_types": "full"}, 'layer_types is "full"'),
        (LLAMA3_8B | {"layer_types": ["sliding_attention"] * 32}, "sliding_window is missing"),
        (LLAMA3_8B | {"layer_types": ["conv"] * 32, "conv_L_cache": 3}, "no layer has attention"),
        (LLAMA3_8B | {"attn_type_list": [0, 1] * 16}, "layer 0 is of type lightning_attention"),
        (LLAMA3_8B | {"num_kv_shared_layers": 10}, "num_kv_shared_layers is set.*share another's KV cache"),
        (LLAMA3_8B | {"is_encoder_decoder": True}, "is_encoder_decoder is set"),
        (LLAMA3_8B | {"num_hidden_layers": 10**9}, "it has 1,000,000,000 layers"),
        (LLAMA3_8B | {"quantization_config": {"quant_method": "gguf"}}, "its quantization is gguf"),
        (
            LLAMA3_8B | {"quantization_config": {"quant_method": "gptq", "bits": 3}},
            "its quantization is int3",
        ),
        (LLAMA3_8B | {"quantization_config": "awq"}, 'quantization_config is "awq"'),
        (LLAMA3_8B | {"intermediate_size": None}, "intermediate_size is missing"),
        (LLAMA3_8B | {"hidden_size": 4100}, "head_dim is missing"),
        (LLAMA3_8B | {"num_attention_heads": 0}, "num_attention_heads is 0"),
        (LLAMA3_8B | {"num_hidden_layers": True}, "num_hidden_layers is true"),
        (LLAMA3_8B | {"hidden_size": 40.5}, "hidden_size is 40.5"),
        (LLAMA3_8B | {"num_key_value_heads": 5}, "32 attention heads .* 5 KV heads"),
        (LLAMA3_8B | {"rope_scaling": {"type": "yarn", "factor": "x"}}, 'YaRN\'s factor is "x"'),
    ],
)
def test_refusals_name_the_file_and_the_cause(resolve, content, cause):
    with pytest.raises(InputError, match=rf"config\.json: {cause}"):
        resolve(content)


def test_a_hub_name_is_not_fetched(resolve):
    with pytest.raises(InputError, match=r"Qwen3-8B: No such file.*local config\.json"):
        resolve(LLAMA3_8B, given="Qwen/Qwen3-8B")
