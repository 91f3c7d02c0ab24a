"""Step times of models with blocks of their own. Most use one GPU's tables, which take seconds to load."""

import pytest
from aiconfigurator_core.sdk.engine import EngineHandle

from cascade.errors import InputError
from cascade.files import write_json
from cascade.resolve import resolve, to_config
from profiling import kernels
from profiling.block_kernels import StepKernels
from profiling.checkpoints.files import shipped
from profiling.kernel_tables import tables
from profiling.step_times import make_step_time
from support.model_configs import DENSE, FAMILIES, write_config

DECODES, PREFILL = (0, 0, 16, 16 * 1024), (1024, 0, 0, 0)


@pytest.fixture(autouse=True)
def few_steps(monkeypatch):
    monkeypatch.setattr(kernels, "STEPS", 600)


def configured(name, *overrides):
    return to_config(resolve("config", ["preset=vllm", "hardware=h200", f"model.config={name}", *overrides]))


def timed(name, *overrides):
    config = configured(name, *overrides)
    return StepKernels(
        config.model, config.hardware, tables(config.hardware.system, config.hardware.vllm_version)
    )


@pytest.mark.parametrize("expert_parallel", [False, True])
@pytest.mark.parametrize("name", ["openai/gpt-oss-120b", "Qwen/Qwen3-235B-A22B"])
def test_steps_add_up_as_in_the_librarys_own_models(name, expert_parallel):
    ours = timed(name, "model.tensor_parallel=4", f"model.expert_parallel={expert_parallel}")
    split = {"moe_tp_size": 1, "moe_ep_size": 4} if expert_parallel else {"moe_tp_size": 4, "moe_ep_size": 1}
    theirs = EngineHandle.compile(name, "h200_sxm", "vllm", backend_version="0.24.0", tp_size=4, **split)
    # The library gives the rotation and the norms to prefills alone, though one token is the same work either way.
    small_kernels_ms = ours.step_ms(1, 0, 0, 0) - theirs.decode_step_latency(1, 1, 0)
    decodes_ms = theirs.decode_step_latency(16, 1024, 0) + small_kernels_ms
    assert ours.step_ms(*DECODES) == pytest.approx(decodes_ms, rel=0.01)
    assert ours.step_ms(*PREFILL) == pytest.approx(theirs.predict_prefill_latency(1, 1024), rel=0.01)
    assert ours.notes == []


def test_every_shipped_config_is_timed():
    for name in shipped():
        steps = timed(name, "model.tensor_parallel=8")
        assert 0.5 < steps.step_ms(*DECODES) < steps.step_ms(8192, 0, 16, 16 * 1024) < 3000, name


@pytest.mark.parametrize(
    "name", ["gpt-oss-120b", "DeepSeek-V3", "DeepSeek-V3.2", "Qwen3.5-27B", "MiniMax-M2.5"]
)
def test_the_formula_fits(name):
    assert make_step_time(configured(name, "model.tensor_parallel=8")).heldout_error < 0.06


def test_samples_reach_vllms_defaults():
    config = configured("gpt-oss-120b")
    profile = kernels.sample_kernels(config.model, config.hardware, seed=0)
    assert min(profile.chunk_tokens) == 0
    assert 15_000 < max(profile.chunk_tokens) <= 16_384
    assert 950 < max(profile.decodes) <= 1024


def test_only_a_model_with_blocks_gets_a_cost_for_each_decode():
    assert make_step_time(configured("Qwen3.5-27B")).decode_ms > 0.01
    assert make_step_time(configured("Qwen3-32B")).decode_ms == 0


@pytest.mark.parametrize(
    ("name", "note"),
    [
        (
            "Qwen3-235B-A22B-FP8",
            "fp8_block matrix products are timed as fp8, since fp8_block comes out at 9.",
        ),
        ("Qwen3-235B-A22B", "fp8 experts are timed as fp8_block, since fp8 comes out at 3."),
    ],
)
def test_a_table_slower_than_16_bits_is_replaced_and_named(name, note):
    narrow, wide = (
        timed(name, "model.tensor_parallel=4", f"hardware.weight_dtype={each}")
        for each in ("fp8", "bfloat16")
    )
    assert narrow.step_ms(*DECODES) < wide.step_ms(*DECODES)
    assert (
        note
        in make_step_time(configured(name, "model.tensor_parallel=4", "hardware.weight_dtype=fp8")).source
    )


def test_a_short_sparse_prefill_does_not_pay_for_eager_launches():
    steps = timed("DeepSeek-V3.2", "model.tensor_parallel=8")
    assert steps.step_ms(1, 0, 0, 0) == pytest.approx(steps.step_ms(0, 0, 1, 2), rel=0.05)
    assert any("launch overhead" in note for note in steps.notes)


def test_latent_attention_loses_the_overhead_that_b200s_table_lacks():
    b200, gb200 = (
        timed("Kimi-K2.5", f"hardware={gpu}", "model.tensor_parallel=4") for gpu in ("b200", "gb200")
    )
    assert ["latent attention is shortened" in " ".join(each.notes) for each in (b200, gb200)] == [
        False,
        True,
    ]
    assert gb200.step_ms(0, 0, 1, 2) == pytest.approx(b200.step_ms(0, 0, 1, 2), rel=0.15)


def test_a_prefix_never_speeds_up_latent_attention():
    steps = timed("DeepSeek-V3", "model.tensor_parallel=8")
    assert steps.step_ms(16, 1024, 0, 0) >= steps.step_ms(16, 0, 0, 0)


def test_a_window_bounds_the_time_of_a_decode(tmp_path):
    windowed = timed(write_config(tmp_path / "windowed", DENSE | {"sliding_window": 1024}))
    full = timed(write_config(tmp_path / "full", DENSE))
    short, long = (0, 0, 64, 64 * 2000), (0, 0, 64, 64 * 30_000)
    assert windowed.step_ms(*long) <= windowed.step_ms(*short)
    assert full.step_ms(*long) > 3 * full.step_ms(*short)


def test_int4_weights_speed_up_a_decode_and_not_a_prefill():
    narrow, wide = (timed("Qwen3-32B", f"hardware.weight_dtype={each}") for each in ("int4", "bfloat16"))
    assert narrow.step_ms(*DECODES) < 0.7 * wide.step_ms(*DECODES)
    assert narrow.step_ms(*PREFILL) > wide.step_ms(*PREFILL)
    assert narrow.notes == ["int4 matrix products are estimated"]


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_of_the_users_own_is_timed(tmp_path, name):
    step_time = make_step_time(configured(write_config(tmp_path / name, FAMILIES[name])))
    assert 0 < step_time.step_s(*DECODES) < step_time.step_s(8192, 0, 0, 0) < 0.1


@pytest.mark.parametrize(
    ("name", "overrides", "advice"),
    [
        ("DeepSeek-V3", ["hardware=a100"], "DeepSeek-V3's latent attention on a100: choose other hardware$"),
        ("gpt-oss-20b", ["hardware=a100", "hardware.kv_cache_dtype=fp8"], "hardware.kv_cache_dtype=bfloat16"),
        (
            "Mixtral-8x7B-v0.1",
            ["model.tensor_parallel=16", "model.expert_parallel=true"],
            "8 experts cannot be split",
        ),
    ],
)
def test_refusals_say_what_to_change(name, overrides, advice):
    with pytest.raises(InputError, match=advice):
        make_step_time(configured(name, *overrides))


def test_a_profile_keeps_the_models_blocks(tmp_path):
    config = configured("gpt-oss-20b")
    write_json(tmp_path / "profile.json", kernels.sample_kernels(config.model, config.hardware, seed=0))
    assert (
        to_config(resolve("config", ["hardware.profile=profile.json"])).model.checkpoint
        == config.model.checkpoint
    )
