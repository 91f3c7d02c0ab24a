import socket

import numpy as np
import pytest
from msgspec.structs import replace

from cascade.errors import InputError
from profiling import kernels
from profiling.kernels import Step, sample_kernels
from profiling.step_fit import fit_step_time

STEPS = [
    *(Step(512, prefix, 0, 0) for prefix in (0, 4096, 16384, 65536)),
    *(Step(0, 0, decodes, decodes * context) for decodes, context in ((1, 1024), (32, 4096), (128, 4096))),
]
# What aiconfigurator-core 0.12.0 gives for those steps on four GB200s, when it is called directly.
GB200_MS = {
    "qwen25_72b": [20.06, 20.71, 22.91, 36.83, 7.58, 14.36, 32.38],
    "llama3_70b": [19.46, 19.84, 21.92, 33.88, 6.70, 7.84, 11.85],
    "llama3_405b": [60.50, 62.57, 72.06, 108.65, 18.12, 20.46, 29.25],
}


@pytest.fixture
def few_steps(monkeypatch):
    monkeypatch.setattr(kernels, "STEPS", 600)


@pytest.fixture
def smollm2_135m(models):
    shape = {"layers": 30, "hidden_size": 576, "intermediate_size": 1536, "vocab_size": 49152}
    attention = {"heads": 9, "kv_heads": 3, "head_dim": 64, "context_tokens": 8192}
    return replace(models["llama3_70b"], name="SmolLM2-135M", tensor_parallel=1, **shape, **attention)


@pytest.mark.parametrize("name", GB200_MS)
def test_the_gb200_fit_follows_the_kernel_data(models, gpus, name):
    fit = fit_step_time(sample_kernels(models[name], gpus["gb200"], seed=0))
    assert kernels._time_ms(models[name], gpus["gb200"], STEPS) == pytest.approx(GB200_MS[name], abs=0.01)
    assert 1e3 * fit.step_s(*np.transpose(STEPS)) == pytest.approx(GB200_MS[name], rel=0.06)
    assert 0 < fit.heldout_error < 0.03
    assert fit.source == "modelled from NVIDIA's GB200 kernel measurements (vLLM 0.24.0)"


def test_samples_cover_what_the_simulator_does(models, gpus):
    profile = sample_kernels(models["llama3_70b"], gpus["gb200"], seed=0)
    chunk, decodes = np.array(profile.chunk_tokens), np.array(profile.decodes)
    tokens = chunk + decodes
    for kind in (chunk == 0, decodes == 0, (chunk > 0) & (decodes > 0)):
        assert kind.mean() > 0.2
    assert (tokens <= 512).mean() > 0.8
    assert tokens.min() == 1
    assert 8000 < tokens.max() <= 8192
    assert 250 < decodes.max() <= 256
    assert 125_000 < (chunk + profile.prefix_tokens).max() <= 131_072


def test_sampling_is_seeded_offline_and_quiet(models, gpus, few_steps, monkeypatch, capfd, caplog):
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("looked up a host"))
    first, again, other = (sample_kernels(models["llama3_70b"], gpus["a100"], seed) for seed in (1, 1, 2))
    assert first == again
    assert first.step_ms != other.step_ms
    assert (first.provenance.system, first.provenance.package_version) == ("a100_sxm", "0.12.0")
    assert capfd.readouterr() == ("", "")
    assert not caplog.records


@pytest.mark.parametrize(
    ("hardware", "chunk_ms"), [("b200", 18.3), ("h200", 29.2), ("h100", 31.3), ("a100", 105.4)]
)
def test_the_other_gpus_fit(models, gpus, few_steps, hardware, chunk_ms):
    fit = fit_step_time(sample_kernels(models["llama3_70b"], gpus[hardware], seed=0))
    assert 1e3 * fit.step_s(512, 0, 0, 0) == pytest.approx(chunk_ms, rel=0.04)
    assert fit.heldout_error < 0.045


@pytest.mark.parametrize("hardware", ["gb200", "a100"])
def test_an_unmeasured_attention_shape_is_scaled_and_says_so(smollm2_135m, gpus, few_steps, hardware):
    fit = fit_step_time(sample_kernels(smollm2_135m, gpus[hardware], seed=0))
    assert fit.source.endswith("scaled from another attention shape")
    assert fit.heldout_error < 0.05


def test_scaling_comes_near_a_shape_that_was_measured(models, gpus):
    model = replace(models["llama3_70b"], heads=128, kv_heads=16, head_dim=64)
    scaled_ms = kernels._time_by_nearest_shape_ms(model, gpus["gb200"], STEPS)
    assert scaled_ms == pytest.approx(kernels._time_ms(model, gpus["gb200"], STEPS), rel=0.3)


def test_scaling_keeps_the_bytes_that_a_decode_reads(models, gpus):
    model = replace(models["llama3_70b"], heads=40, kv_heads=10, tensor_parallel=1)
    scaled_ms = kernels._time_by_nearest_shape_ms(model, gpus["gb200"], [Step(0, 0, 32, 80_000)])
    assert scaled_ms == kernels._time_ms(replace(model, kv_heads=8), gpus["gb200"], [Step(0, 0, 32, 100_000)])


@pytest.mark.parametrize(
    ("model_changes", "hardware_changes", "advice"),
    [
        ({"tensor_parallel": 4}, {}, "9 heads cannot be split over 4 GPUs: set model.tensor_parallel to 1$"),
        ({"tensor_parallel": 3}, {}, "with model.tensor_parallel=3"),
        ({"hidden_size": 2, "intermediate_size": 2}, {}, "layers this size at model.tensor_parallel=1"),
        ({}, {"weight_dtype": "nvfp4"}, "with hardware.weight_dtype=nvfp4"),
        ({}, {"kv_cache_dtype": "fp8"}, "with hardware.kv_cache_dtype=fp8"),
        ({}, {"vllm_version": "0.1"}, "hardware.vllm_version=0.1"),
        ({}, {"system": "a1000"}, "hardware.system=a1000"),
        ({}, {"system": None}, "set hardware.system"),
    ],
)
def test_failures_name_the_setting(smollm2_135m, gpus, few_steps, model_changes, hardware_changes, advice):
    with pytest.raises(InputError, match=advice):
        sample_kernels(replace(smollm2_135m, **model_changes), replace(gpus["a100"], **hardware_changes), 0)
