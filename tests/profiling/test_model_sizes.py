"""Sizes and precisions of models read from a config.json, as a user's keys reach them."""

import json

import msgspec
import pytest

import cascade
from cascade.config.schema import Config
from cascade.errors import InputError
from cascade.resolve import resolve, to_config
from cascade.sim.kv_size import decode_bytes, kv_sizes
from cascade.sim.step_time import StepTime
from profiling import footprint
from profiling.checkpoints.files import shipped
from profiling.systems import assemble
from support.model_configs import DENSE, FAMILIES, write_config

AUTO = ("hardware.weight_dtype=auto", "hardware.kv_cache_dtype=auto")
SMALL = DENSE | {
    "num_hidden_layers": 24,
    "hidden_size": 4096,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
}
AWQ_70B = DENSE | {
    **{"num_hidden_layers": 80, "hidden_size": 8192, "intermediate_size": 28672, "vocab_size": 128256},
    **{"num_attention_heads": 64, "num_key_value_heads": 8},
    "quantization_config": {"quant_method": "awq", "bits": 4, "group_size": 128},
}


def named(name, *overrides):
    return to_config(resolve("config", [f"model.config={name}", "model.tensor_parallel=1", *overrides]))


@pytest.fixture
def configured(tmp_path):
    return lambda fields, *overrides: named(write_config(tmp_path / "mine", fields), *overrides)


def system_of(config):
    step_time = StepTime(source="", knots_tokens=(0, 1), base_ms=(1, 1))
    return assemble(config.changed({"memory.hbm_tokens": 10**6}), step_time)


def weights_gb(config):
    return footprint.weight_bytes(config.model, config.hardware) / 1e9


def test_a_window_bounds_a_long_request(configured):
    types = (["sliding_attention"] * 5 + ["full_attention"]) * 4
    system = system_of(configured(SMALL | {"sliding_window": 1024, "layer_types": types}))
    sizes = kv_sizes(system, 512, async_scheduling=False)
    assert decode_bytes(sizes, 32_768) == pytest.approx(155e6, rel=0.005)


def test_convolution_layers_keep_a_state_and_no_tokens(configured):
    types = ["conv", "conv", "conv", "full_attention"] * 6
    system = system_of(configured(SMALL | {"model_type": "lfm2", "conv_L_cache": 3, "layer_types": types}))
    assert (system.kv_bytes_per_token, system.state_bytes) == (6144, 18 * 2 * 4096 * 2)


def test_gemma_has_the_defaults_of_its_family(configured):
    text = DENSE | {"num_hidden_layers": 12, "hidden_size": 3840, "num_attention_heads": 16}
    system = system_of(
        configured({"text_config": text | {"model_type": "gemma3_text", "num_key_value_heads": 8}})
    )
    assert (system.kv_bytes_per_token, system.window_bytes_per_token, system.window_tokens) == (
        49_152,
        40_960,
        4096,
    )


def test_a_window_that_is_switched_off_or_holds_the_context_is_none(configured):
    for fields in ({"sliding_window": 512, "use_sliding_window": False}, {"sliding_window": 32_768}):
        assert configured(DENSE | fields).model.checkpoint.blocks == ()


def test_every_gpu_holds_a_copy_of_a_latent_cache():
    one, eight = (system_of(named("DeepSeek-V3", f"model.tensor_parallel={gpus}")) for gpus in (1, 8))
    assert (one.kv_bytes_per_token, eight.kv_bytes_per_token) == (61 * 576, 8 * 61 * 576)


def test_tied_embeddings_count_once(configured):
    saved_gb = weights_gb(configured(DENSE)) - weights_gb(configured(FAMILIES["tied"]))
    assert saved_gb == pytest.approx(2048 * 1024 * 2 / 1e9)


def test_an_int4_checkpoint_keeps_its_precision_and_fits_one_a100(configured):
    config = configured(AWQ_70B, "hardware=a100")
    assert (config.hardware.weight_dtype, round(weights_gb(config))) == ("int4", 39)
    assert footprint.hbm_tokens(config.model, config.hardware) > 100_000


def test_a_precision_that_the_user_gives_wins_even_if_it_is_the_default(configured):
    assert round(weights_gb(configured(AWQ_70B, "hardware=a100", "hardware.weight_dtype=bfloat16"))) == 141


@pytest.mark.parametrize(
    ("name", "overrides", "dtypes", "narrowed"),
    [
        ("Qwen3-32B", AUTO, ("bfloat16", "bfloat16"), False),
        ("Qwen3-32B", ["hardware=h100"], ("fp8", "fp8"), True),
        ("Qwen3-32B-FP8", AUTO, ("fp8", "bfloat16"), False),
        ("Qwen3-32B-FP8", ["hardware=b200"], ("nvfp4", "fp8"), True),
        ("Llama-3.1-70B-Instruct-FP8", AUTO, ("fp8", "fp8"), False),  # from its hf_quant_config.json
        ("openai/gpt-oss-120b", ["hardware=b200"], ("mxfp4", "fp8"), False),
        ("gpt-oss-120b", ["hardware.weight_dtype=fp8"], ("fp8", "fp8"), True),  # its attention has 16 bits
    ],
)
def test_precisions(name, overrides, dtypes, narrowed):
    config = named(name, *overrides)
    assert (config.hardware.weight_dtype, config.hardware.kv_cache_dtype) == dtypes
    assert footprint.weights_are_narrowed(config.model, config.hardware) == narrowed


def test_a_file_beside_the_config_gives_the_precisions(tmp_path):
    folder = write_config(tmp_path / "mine", FAMILIES["experts"])
    left = [f"model.layers.{layer}.self_attn*" for layer in range(4)]
    scheme = {"quant_algo": "NVFP4", "kv_cache_quant_algo": "FP8", "exclude_modules": ["lm_head", *left]}
    (tmp_path / "mine/hf_quant_config.json").write_text(json.dumps({"quantization": scheme}))
    stored = named(folder, *AUTO).model.checkpoint
    assert (stored.weight_dtype, stored.kv_cache_dtype) == ("nvfp4", "fp8")
    assert stored.other_dtypes == (("attention", "bfloat16"),)


def test_the_automatic_width_leaves_room_for_a_policys_largest_step():
    def width(policy):
        keys = ["model=llama3_70b", "model.tensor_parallel=auto", "engine.max_seqs=8", f"policy={policy}"]
        return to_config(resolve("config", [*keys, *memory])).model.tensor_parallel

    config = to_config(
        resolve("config", ["model=llama3_70b", "engine.max_seqs=8", "hardware.reserved_gb=auto"])
    )
    model, hardware = msgspec.structs.replace(config.model, tensor_parallel=1), config.hardware
    needed = footprint.weight_bytes(model, hardware) + footprint.reserved_bytes(
        model, hardware, config.engine
    )
    gb = (needed + 1e8) / hardware.gpu_memory_utilization / 1e9
    memory = ["hardware.reserved_gb=auto", f"hardware.gpu_memory_gb={gb}"]
    assert (width("fcfs"), width("cascade_plus")) == (1, 2)


def test_a_users_context_wins_over_the_file(tmp_path):
    (tmp_path / "long.csv").write_text("time_s,input_tokens,output_tokens\n0,64,21\n5,12000,21\n")
    keys = (
        f"model.config={write_config(tmp_path / 'mine', SMALL)}",
        "trace.path=long.csv",
        "hardware=linear",
    )
    assert cascade.simulate(*keys, "model.context_tokens=8192").summary["rejected"] == 1
    assert cascade.simulate(*keys).summary["rejected"] == 0


def test_a_users_key_wins_even_if_it_is_the_default_or_comes_from_a_file(configured, tmp_path):
    assert configured(DENSE, "model.context_tokens=131072").model.context_tokens == 131_072
    values = resolve("config", [f"model.config={tmp_path / 'mine'}"])
    values["model"]["layers"] = 7
    assert to_config(values).model.layers == 7


def test_a_key_that_cannot_apply_to_the_layers_is_refused(configured):
    with pytest.raises(InputError, match=r"model\.kv_heads can change only a dense transformer"):
        configured(FAMILIES["experts"], "model.kv_heads=4")


def test_what_is_left_out_is_named(configured, caplog):
    fields = DENSE | {"vision_config": {"hidden_size": 64}, "sparse_stride": 4}
    configured(fields, "model.name=partial", "model.expert_parallel=true")
    assert caplog.messages == [
        "partial is sized and timed without the image encoder, its key sparse_stride.",
        "model.expert_parallel does nothing, since partial has no experts.",
    ]


def test_an_unknown_name_gets_the_nearest_shipped_one():
    with pytest.raises(InputError, match="such as openai/gpt-oss-120b"):
        named("openai/gpt-oss-130b")


def test_every_shipped_config_is_read_and_survives_a_manifest():
    assert len(shipped()) == 89
    for name in shipped():
        config = named(name, *AUTO)
        assert msgspec.json.decode(msgspec.json.encode(config), type=Config) == config
        assert set(config.model.checkpoint.left_out) <= {"the image encoder", "its key attn_res_block_size"}
        assert (
            0
            <= footprint.window_bytes_per_token(config.model, config.hardware)
            < system_of(config).kv_bytes_per_token
        )


# Billions of parameters, as each model's name or its makers give them.
@pytest.mark.parametrize(
    ("name", "billions"),
    {
        "gpt-oss-120b": 117,
        "Qwen3-235B-A22B": 235,
        "Qwen3.5-397B-A17B": 397,
        "DeepSeek-V3": 671,
        "DeepSeek-V4-Flash": 284,
        "GLM-5": 744,
        "MiniMax-M2.5": 229,
        "MiMo-V2-Flash": 309,
        "Mixtral-8x7B-v0.1": 46.7,
        "gemma-4-26B-A4B": 25.2,
        "Llama-4-Maverick-17B-128E-Instruct": 400,
        "Llama-3_3-Nemotron-Super-49B-v1": 49.9,
        "NVIDIA-Nemotron-3-Ultra-550B-A55B-BF16": 550,
    }.items(),
)
def test_weights_add_up_to_the_models_size(name, billions):
    assert weights_gb(named(name, "hardware.weight_dtype=bfloat16")) / 2 == pytest.approx(billions, rel=0.01)


def test_vllm_reserves_more_for_larger_steps_and_for_gpus_that_work_together():
    def reserved_gb(*overrides):
        config = named("Qwen3-32B", "preset=vllm", "hardware=h100", *overrides)
        return footprint.reserved_bytes(config.model, config.hardware, config.engine) / 1e9

    assert reserved_gb() == pytest.approx(1.6 + 1024 * 151_936 * 10 / 1e9)
    assert reserved_gb("model.tensor_parallel=2") == pytest.approx(reserved_gb() + 1.9)
    assert reserved_gb("engine.token_budget=32768") == pytest.approx(1.6 + 32_768 * 6 * (5120 + 25_600) / 1e9)
    assert reserved_gb("hardware.reserved_gb=7") == 7


def test_one_h100_holds_qwen3_32b_and_a_context_of_32k():
    config = named("Qwen3-32B", "preset=vllm", "hardware=h100", "hardware.gpu_memory_utilization=0.9")
    assert footprint.hbm_tokens(config.model, config.hardware, config.engine) > 32_768


def test_experts_and_windows_run_on_the_azure_trace(real_traces):
    keys = ("preset=vllm", "hardware=h200", "model.config=gpt-oss-120b", "trace=azure", "trace.requests=300")
    assert cascade.simulate(*keys).summary["completed"] == 300
