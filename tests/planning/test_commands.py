"""The commands of a plan say all that was simulated."""

import json
import shlex
from pathlib import Path

import pytest

from cascade.config.compose import checked, compose
from cascade.planning.commands import checkpoint_of, commands
from cascade.resolve import resolve, to_config
from cascade.router.config import RouteConfig
from profiling.step_times import linear_step_time
from profiling.systems import assemble

VLLM = ["preset=vllm", "model.config=Qwen3-32B"]


def started(*overrides):
    config = to_config(resolve("config", ["hardware=linear", *overrides]))
    system = assemble(config, linear_step_time(config.hardware))
    return commands(config, system._replace(prefiller=system), "org/model", Path("my plan"))


def flags(command):
    """By flag, its value, or True for a switch."""
    vllm, serve, model, *words = shlex.split(command)
    assert (vllm, serve, model) == ("vllm", "serve", "org/model")
    pairs = zip(words, [*words[1:], "--"], strict=True)
    return {flag[2:]: value.startswith("--") or value for flag, value in pairs if flag.startswith("--")}


def test_fcfs_is_stock_vllm():
    found = started(*VLLM, "engine.token_budget=384", "model.tensor_parallel=2")
    assert flags(found.vllm) == {
        "host": "127.0.0.1",
        "tensor-parallel-size": "2",
        "dtype": "bfloat16",
        "kv-cache-dtype": "auto",
        "max-model-len": "40960",
        "max-num-batched-tokens": "384",
        "max-num-seqs": "384",  # vLLM refuses more than the budget
        "gpu-memory-utilization": "0.92",
        "async-scheduling": True,
        "enable-prefix-caching": True,
        "max-cudagraph-capture-size": "384",
    }
    assert found.notes == []


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (["policy=edf"], {"scheduler-cls": "cascade.serving.AsyncScheduler"}),
        (
            ["policy=edf", "engine.async_scheduling=false"],
            {"scheduler-cls": "cascade.serving.Scheduler", "no-async-scheduling": True},
        ),
        (["engine.token_budget=256", "policy.max_token_budget=3000"], {"max-num-batched-tokens": "3000"}),
        (["hardware.weight_dtype=fp8"], {"quantization": "fp8_per_tensor", "dtype": None}),
        (["model.config=Qwen3-32B-FP8"], {"quantization": None, "dtype": None}),
        (["hardware.kv_cache_dtype=fp8"], {"kv-cache-dtype": "fp8"}),
        (["engine.prefix_caching=false"], {"no-enable-prefix-caching": True, "enable-prefix-caching": None}),
        (["engine.cudagraph_tokens=0"], {"enforce-eager": True, "max-cudagraph-capture-size": None}),
        (["model.config=gpt-oss-120b", "model.expert_parallel=true"], {"enable-expert-parallel": True}),
        (["memory.hbm_tokens=1600"], {"num-gpu-blocks-override": "101", "max-model-len": "auto"}),
    ],
)
def test_a_setting_reaches_its_flag(overrides, expected):
    found = flags(started(*VLLM, *overrides).vllm)
    assert {flag: found.get(flag) for flag in expected} == expected


def test_the_plug_in_gets_its_file_and_its_connector():
    found = flags(started(*VLLM, "policy=cascade", "memory.dram_gb=2", "memory.nvme_gb=9").vllm)
    assert json.loads(found["additional-config"]) == {
        "cascade": str(Path("my plan/scheduler.json").absolute())
    }
    connector = json.loads(found["kv-transfer-config"])
    tiers = connector["kv_connector_extra_config"]
    assert (connector["kv_connector"], tiers["cpu_bytes_to_use"]) == ("BudgetOffloadingConnector", 2 * 10**9)
    assert [tier["type"] for tier in tiers["secondary_tiers"]] == ["fs"]


def test_prefillers_get_their_own_limits_and_role():
    apart = ["cluster.prefill_instances=1", "cluster.prefill_token_budget=4096", "policy=edf"]
    found = started(*VLLM, *apart, "cluster.prefill_tensor_parallel=2")
    decoder, prefiller = flags(found.vllm), flags(found.prefill_vllm)
    roles = [json.loads(each["kv-transfer-config"])["kv_role"] for each in (decoder, prefiller)]
    assert (roles, found.router) == (["kv_consumer", "kv_producer"], None)
    assert (prefiller["tensor-parallel-size"], prefiller["max-num-batched-tokens"]) == ("2", "4096")
    assert "prefill_scheduler.json" in prefiller["additional-config"]
    both = json.loads(flags(started(*VLLM, *apart, "memory.dram_gb=1").vllm)["kv-transfer-config"])
    names = [each["kv_connector"] for each in both["kv_connector_extra_config"]["connectors"]]
    assert names == ["NixlConnector", "OffloadingConnector"]


@pytest.mark.parametrize("key", ["model.config=gpt-oss-120b", "cluster.prefill_instances=1"])
def test_where_our_connector_cannot_serve_the_command_has_vllms_and_says_so(key):
    found = started(*VLLM, key, "policy=cascade", "memory.dram_gb=2")
    assert '"OffloadingConnector"' in found.vllm
    assert any("bounds no restore" in note for note in found.notes)


def test_the_kv_cache_is_that_of_the_budget_in_the_command():
    def hbm_tokens(*overrides):
        config = to_config(resolve("config", [*VLLM, "hardware=h100", "engine.max_seqs=64", *overrides]))
        return assemble(
            config, linear_step_time(to_config(resolve("config", ["hardware=linear"])).hardware)
        ).hbm_tokens

    grown = hbm_tokens("engine.token_budget=256", "policy=cascade_plus")
    assert grown == hbm_tokens("engine.token_budget=8192") < hbm_tokens("engine.token_budget=256")


def test_the_router_takes_its_command():
    words = shlex.split(started(*VLLM, "cluster.instances=2", "cluster.router=llm_d").router)
    route = checked(compose("route", words[2:]), RouteConfig)
    assert (route.router, route.endpoints) == ("llm_d", ["http://127.0.0.1:8000", "http://127.0.0.1:8001"])


def test_the_router_is_the_policys_own():
    def route(*overrides):
        words = shlex.split(started(*VLLM, "cluster.instances=2", *overrides).router)
        return checked(compose("route", words[2:]), RouteConfig)

    assert route("policy=cascade_plus").router == "cache_first"
    assert route("policy=cascade_plus", "cluster.router=llm_d").router == "llm_d"
    assert route("policy=vtc").policy.path is None
    Path("my rule.py").write_text(
        "class Params:\n    a = (1, 1)\ndef route(request, instance):\n    return 0\n"
    )
    own = route("policy=cascade_plus", "policy.path='my rule.py'", "policy.params.a=[2,3]", "seed=4")
    assert own.router == "cache_aware"  # which route() replaces
    assert (own.policy.path, own.policy.params, own.seed) == (
        str(Path("my rule.py").absolute()),
        {"a": [2, 3]},
        4,
    )


def test_what_no_flag_can_do_is_said():
    notes = " ".join(started().notes)  # of the paper's cluster
    assert all(words in notes for words in ("checkpoint in nvfp4", "64 KV heads", "root_dir", "as shared"))


def test_the_model_is_one_that_vllm_can_find():
    Path("mine").mkdir()
    assert checkpoint_of("Qwen3-32B", "qwen3-32b") == "Qwen/Qwen3-32B"
    assert (
        checkpoint_of("mine", "mine")
        == checkpoint_of("mine", "mine/config.json")
        == str(Path("mine").absolute())
    )
    assert checkpoint_of("llama3_70b", None) == "meta-llama/Llama-3.1-70B-Instruct"
