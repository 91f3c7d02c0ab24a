"""From a trace to a server that behaves as planned."""

import json
import shlex
from pathlib import Path

import pytest

from cascade.cli.main import main
from cascade.files import write_json
from cascade.live import server
from support.served import Client
from support.timed import timed_server

LLAMA_3_70B = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "torch_dtype": "bfloat16",
    "num_hidden_layers": 80,
    "hidden_size": 8192,
    "intermediate_size": 28_672,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "vocab_size": 128_256,
    "max_position_embeddings": 8192,
}
# An A100's steps are long enough for two cores to keep up in real time. The server is idle between bursts,
# so a request that goes another way than simulated changes nothing for long.
QUESTION = [
    *("preset=vllm", "model.config=llama", "hardware=a100", "model.tensor_parallel=4", "policy=cascade"),
    *("trace=synthetic", "trace.requests=200", "trace.input_tokens=1000", "trace.length_range=0.1"),
    *("trace.output_tokens=16", "load.rate_rps=6", "load.burstiness=0.2", "slo.ttft_s=1", "slo.tpot_s=0.4"),
]
# The rule is so lax that the plan's attainment is far from 100%, and a faster server would differ from it too.
SEARCH = [
    *("search=[token_budget]", "engine.token_budget=512", "grid.token_budget=[256,512]"),
    *("capacity.attainment=0.2", "max_instances=1", "workers=1"),
]


def test_a_plans_own_command_and_settings_give_the_planned_attainment():
    write_json(Path("llama/config.json"), LLAMA_3_70B)
    assert main(["plan", *QUESTION, *SEARCH, "out=plan"]) == 0
    plan = json.loads(Path("plan/plan.json").read_text())
    best, keys = plan["best"], [*plan["own_keys"], *plan["best"]["overrides"]]
    assert 0.5 < best["attainment"] < 0.9
    assert str(Path("plan/scheduler.json").absolute()) in best["vllm_command"]

    vllm, serve, *arguments = shlex.split(best["vllm_command"])
    assert (vllm, serve) == ("vllm", "serve")
    with timed_server("simulated", keys, arguments) as port:
        client = Client(port)
        client.send(
            "/v1/completions", {"prompt": [1], "max_tokens": 2}
        ).getresponse().read()  # the first is slow
        assert main(["replay", *keys, f"server.url={server.url(port)}", "out=live"]) == 0
        assert client.metric("cascade:demotions_total") > 0

    live = json.loads(Path("live/summary.json").read_text())
    print(f"Planned {best['attainment']:.1%}, and live {1 - live['violation_rate']:.1%}")
    assert live["failed"] == 0
    assert 1 - live["violation_rate"] == pytest.approx(best["attainment"], abs=0.05)
