"""`preset=vllm` is what `vllm serve` does, and every result says what it ran on."""

import itertools
import json
from pathlib import Path

import pytest

import cascade
from cascade.cli.main import main
from cascade.config.compose import compose
from cascade.resolve import resolve, to_config

SMALL = ["hardware=linear", "trace=synthetic", "trace.requests=40", "load.rate_rps=2"]


def config_of(*overrides, primary="config"):
    return to_config(resolve(primary, overrides))


@pytest.mark.parametrize("primary", ["config", "pipeline"])
def test_it_is_one_stock_instance_of_the_checkpoint(primary):
    config = config_of("preset=vllm", primary=primary)
    assert (config.preset, config.policy.name, config.cluster.instances) == ("vllm", "fcfs", 1)
    assert (config.model.tensor_parallel, config.model.kv_heads, config.model.paper) == (1, 8, None)
    assert (config.hardware.weight_dtype, config.hardware.kv_cache_dtype) == ("bfloat16", "bfloat16")
    assert (config.hardware.gpu_memory_utilization, config.hardware.calibration) == (0.92, "default")
    assert (config.memory.dram_gb, config.memory.nvme_gb, config.engine.async_scheduling) == (0, 0, True)


@pytest.mark.parametrize(
    ("gpu", "limits", "width"),
    [
        ("gb200", (16_384, 1024, 1024), 1),
        ("h200", (8192, 1024, 512), 2),
        ("a100", (2048, 256, 512), 2),
        ("l40s", (2048, 256, 512), 4),
    ],
)
def test_the_sizes_follow_the_gpu(gpu, limits, width):
    config = config_of("preset=vllm", f"hardware={gpu}")
    assert (config.engine.token_budget, config.engine.max_seqs, config.engine.cudagraph_tokens) == limits
    assert config.model.tensor_parallel == width


def test_the_users_keys_and_groups_win_in_any_order():
    given = ["preset=vllm", "policy=cascade", "engine.max_seqs=7", "model.tensor_parallel=8"]
    (config,) = {config_of(*order, "memory.dram_gb=9") for order in itertools.permutations(given)}
    assert (config.policy.name, config.engine.max_seqs, config.engine.token_budget) == ("cascade", 7, 16_384)
    assert (config.model.tensor_parallel, config.memory.dram_gb, config.memory.nvme_gb) == (8, 9, 0)


def test_the_paper_preset_is_the_default():
    assert compose("config", ["preset=paper"]) == compose("config", [])
    assert config_of().model.kv_heads == 64


@pytest.mark.parametrize("command", ["simulate", "compare", "plan", "explain"])
def test_a_command_prints_its_precisions_and_pools(command, capsys):
    keys = {"compare": ["policies=[fcfs]"], "plan": ["capacity.tolerance=0.5"]}.get(command, [])
    if command == "explain":
        cascade.simulate(*SMALL, out="results/simulate")
    assert main([command, *keys, *([] if command == "explain" else SMALL)]) == 0
    printed = capsys.readouterr().out
    assert "4 GPUs, nvfp4 weights" in printed
    assert "fp8 KV cache in HBM, and pools of 500 GB of DRAM and 8,000 GB of NVMe." in printed
    assert "nvfp4 weights are narrower than the checkpoint's bfloat16" in printed
    if command == "plan":
        setups = json.loads(Path("results/plan/plan.json").read_text())["setups"]
        assert setups["4 × linear"]["weight_dtype"] == "nvfp4"


def test_a_summary_keeps_them():
    summary = cascade.simulate(*SMALL, preset="vllm").summary
    assert [summary[key] for key in ("preset", "weight_dtype", "dram_gb")] == ["vllm", "bfloat16", 0]
    assert "precision_note" not in summary
    paper = cascade.simulate(*SMALL).summary
    assert "narrower" in paper["precision_note"]
    assert "trust" not in paper


def test_it_prints_how_far_it_can_be_trusted(capsys):
    assert main(["simulate", *SMALL, "preset=vllm", "out=x"]) == main(["explain", "run=x"]) == 0
    trust = json.loads(Path("x/summary.json").read_text())["trust"]
    assert capsys.readouterr().out.splitlines().count(trust) == 2
