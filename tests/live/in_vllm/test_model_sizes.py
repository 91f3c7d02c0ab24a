"""Our sizes, against those of the layers that vLLM builds from the same config.json."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from cascade.config.schema import HardwareConfig, ModelConfig
from cascade.sim.kv_size import kv_sizes, prefill_bytes
from cascade.sim.system import System
from profiling import footprint
from profiling.model_config import SHAPE_KEYS, resolve_model

HERE = Path(__file__).parent
CONFIGS = runpy.run_path(str(HERE.parents[1] / "support" / "model_configs.py"))
FAMILIES = CONFIGS["FAMILIES"]
KV_BYTES, TOKEN_BUDGET = 2**35, 2048
HARDWARE = HardwareConfig(
    name="any",
    weight_dtype="bfloat16",
    kv_cache_dtype="bfloat16",
    gpu_memory_gb=80,
    gpu_memory_utilization=0.9,
    step_overhead_ms=0,
    request_overhead_ms=0,
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="module")
def in_vllm(folder):
    folders = [CONFIGS["write_config"](folder / name, fields) for name, fields in FAMILIES.items()]
    out = folder / "sizes.json"
    local = {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo", "VLLM_CACHE_ROOT": str(folder)}
    subprocess.run(
        [sys.executable, HERE / "vllm_sizes.py", out, str(KV_BYTES), str(TOKEN_BUDGET), *folders],
        env=os.environ | local | {"VLLM_TARGET_DEVICE": "cpu"},
        check=True,
    )
    return json.loads(out.read_text())


def read(folder):
    shape = dict.fromkeys(SHAPE_KEYS, 1)
    return resolve_model(ModelConfig(name="", config=str(folder), tensor_parallel=1, paper=None, **shape))


@pytest.mark.parametrize("name", FAMILIES)
def test_sizes_are_those_of_vllms_layers(folder, in_vllm, name):
    model, theirs = read(folder / name), in_vllm[name]
    assert footprint.kv_bytes_per_token(model, HARDWARE) == theirs["token_bytes"]
    assert footprint.window_bytes_per_token(model, HARDWARE) == theirs["window_token_bytes"]
    assert footprint.window_tokens(model) == theirs["window_tokens"]
    assert footprint.state_bytes(model) == theirs["state_bytes"]
    # Norms, biases and the like are left out.
    assert footprint.weight_bytes(model, HARDWARE) == pytest.approx(2 * theirs["weights"], rel=0.005)


@pytest.mark.parametrize("name", ["tied", "all_windows", "gemma2", "gemma3", "latent"])
def test_as_many_requests_of_the_whole_context_fit_as_vllm_says(folder, in_vllm, name):
    model = read(folder / name)
    token_bytes = footprint.kv_bytes_per_token(model, HARDWARE)
    system = System(
        step_time=None,
        estimator=None,
        kv_bytes_per_token=token_bytes,
        hbm_tokens=KV_BYTES // token_bytes,
        context_tokens=model.context_tokens,
        window_bytes_per_token=footprint.window_bytes_per_token(model, HARDWARE),
        window_tokens=footprint.window_tokens(model),
    )
    sizes = kv_sizes(system, TOKEN_BUDGET, async_scheduling=False)
    ours = sizes.hbm_bytes / prefill_bytes(sizes, model.context_tokens)
    assert ours == pytest.approx(in_vllm[name]["longest_requests"], rel=0.01)
