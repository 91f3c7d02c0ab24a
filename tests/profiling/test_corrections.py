import json
from pathlib import Path

import pytest

import cascade
from cascade.errors import InputError
from cascade.files import write_json
from cascade.resolve import resolve, to_config
from cascade.sim.step_time import StepTime
from profiling.corrections import DEFAULT_FILE, Calibration, Corrections, corrected, corrections_of
from profiling.systems import assemble, estimator_key
from profiling.trust import describe, trust_line

ROOT = Path(__file__).parents[2]
# 10 ms, and 0.01 ms a token.
KERNELS = StepTime(source="a line", knots_tokens=(0, 1000), base_ms=(10, 20), pair_ms=1e-6, kv_token_ms=1e-4)
LINEAR = (
    "hardware=linear",
    "trace=synthetic",
    "trace.requests=1",
    "trace.input_tokens=100",
    "trace.output_tokens=3",
)


def config_of(*overrides):
    return to_config(resolve("config", ["preset=vllm", *overrides]))


def step_ms(tokens, *overrides, **corrections):
    config = config_of(
        "hardware.calibration=none", "engine.cudagraph_tokens=512", *(overrides or ["model=llama3_70b"])
    )
    system = corrected(assemble(config, KERNELS), config, Corrections(**corrections))
    return (1e3 * system.step_time.base_s(tokens)).round(6).tolist()


def test_only_steps_too_large_for_a_cuda_graph_wait_for_their_launches():
    # 80 layers of 12 kernels at 50 µs take 48 ms, which the GPU passes at 3,800 tokens.
    tokens = [1, 512, 513, 3800, 5000, 100_000]
    assert step_ms(tokens, launch_us=50) == [10.01, 15.12, 48, 48, 60, 1010]
    larger_graphs = ("model=llama3_70b", "engine.cudagraph_tokens=2048")
    assert step_ms([513, 2048, 2049], *larger_graphs, launch_us=50) == [15.13, 30.48, 48]


def test_without_async_scheduling_the_gpu_waits_between_steps():
    assert step_ms([1], "model=llama3_70b", "engine.async_scheduling=false", launch_us=50) == [10.01 + 1.5]


def test_small_and_large_steps_have_their_own_factors():
    assert step_ms([8, 64, 1024, 9000], decode_factor=0.5, prefill_factor=2) == [5.04, 5.32, 40.48, 200]


def test_routing_is_paid_by_layers_of_experts_alone():
    routing = {"expert_token_us": 0.1}
    assert step_ms([100], **routing) == [11]
    assert step_ms([100], "model.config=openai/gpt-oss-120b", **routing) == [11 + 36 * 0.01]


def test_a_file_corrects_any_step_times_and_the_default_only_kernel_data(tmp_path):
    plain = cascade.simulate(*LINEAR).summary
    assert (
        cascade.simulate(*LINEAR, "hardware.calibration=default").summary["ttft_mean_s"]
        == plain["ttft_mean_s"]
    )
    extra = Corrections(network_ms=20, api_request_ms=4, api_token_us=10)
    write_json(tmp_path / "c.json", Calibration(corrections=extra))
    summary = cascade.simulate(*LINEAR, "hardware.calibration=c.json").summary
    assert summary["ttft_mean_s"] == pytest.approx(plain["ttft_mean_s"] + 0.025)
    assert summary["tpot_mean_s"] == pytest.approx(plain["tpot_mean_s"])
    assert corrections_of(config_of().hardware).launch_us > 0


def test_an_edit_to_the_file_refits_the_estimator(tmp_path):
    keys = set()
    for factor in (1.0, 2.0):
        write_json(tmp_path / "c.json", Calibration(corrections=Corrections(prefill_factor=factor)))
        keys.add(estimator_key(config_of("hardware.calibration=c.json")))
    assert len(keys) == 2


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "none, default or a calibration.json"),
        ({"corrections": {"lunch_us": 3}}, "lunch_us"),
        ({"corrections": {"prefill_factor": 0}}, "prefill_factor"),
        ({"corrections": {}, "format_version": 99}, "upgrade"),
    ],
)
def test_a_bad_calibration_is_refused_with_its_cause(tmp_path, content, cause):
    if content:
        (tmp_path / "c.json").write_text(json.dumps(content))
    with pytest.raises(InputError, match=cause):
        cascade.simulate(*LINEAR, "hardware.calibration=c.json")


def test_the_default_is_the_fit_that_the_committed_study_made():
    assert DEFAULT_FILE.read_bytes() == (ROOT / "paper_figures/gpu_accuracy.json").read_bytes()


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["model=llama3_70b", "hardware=h200"], "Llama-3.3-70B on h200 (60 points)"),
        (["model=llama3_405b", "hardware=gb200"], "Llama-3.3-70B on b200"),
        (["model.config=deepseek-ai/DeepSeek-V3", "hardware=h200"], "Kimi-K2.5 on h200"),
        (["model=llama3_70b", "hardware=l40s"], "unknown: no dense model was checked on l40s"),
        (["model.config=nvidia/Nemotron-H-56B-Base-8K", "hardware=h200"], "unknown: no hybrid"),
        (["hardware=linear"], "unknown: these step times are not from kernel data"),
    ],
)
def test_a_result_names_the_nearest_measured_setting_or_says_that_there_is_none(overrides, words):
    assert words in trust_line(config_of(*overrides))


def test_the_stated_error_is_that_of_the_calibration_in_use(tmp_path):
    keys = ("model=llama3_70b", "hardware=b200")
    setting = next(
        each
        for each in json.loads(DEFAULT_FILE.read_text())["settings"]
        if (each["model"], each["gpu"]) == ("Llama-3.3-70B", "b200")
    )
    for name in ("none", "default"):
        line = trust_line(config_of(*keys, f"hardware.calibration={name}"))
        assert f"{setting[f'ttft_{name}']:.0%} in mean TTFT" in line

    own = Calibration(
        deployment=describe(config_of(*keys)), points=9, corrections=Corrections(), ttft_error=0.04
    )
    write_json(tmp_path / "c.json", own)
    assert "4% in mean TTFT and unknown in" in trust_line(config_of(*keys, "hardware.calibration=c.json"))
    assert "the calibration is of llama3_70b" in trust_line(config_of("hardware.calibration=c.json"))
