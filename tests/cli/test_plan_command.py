"""`cascade plan`, on a cluster whose capacity is known in closed form.

A step takes 1 ms a token, so a prompt of 100 tokens takes 0.1 s and an instance serves ten a second.
"""

import json
from pathlib import Path

import pandas as pd
import pytest

import cascade
from analysis.report.chart import Chart
from cascade.cli.main import main
from cascade.config.compose import CONF

LINEAR = ["hardware=linear", "hardware.base_ms=0", "hardware.per_token_ms=1"]
STEADY = [*LINEAR, "trace.path=trace.csv", "cluster.instances=2", "slo.ttft_s=0.15"]
EVENLY = [*STEADY, "policy=fcfs", "cluster.router=round_robin"]


def write_trace(rows):
    lines = [",".join(map(str, row)) for row in rows]
    Path("trace.csv").write_text("\n".join(["arrived_at,num_prefill_tokens,num_decode_tokens", *lines]))


@pytest.fixture(autouse=True)
def steady_trace():
    """45 requests a second."""
    write_trace((i / 45, 100, 1) for i in range(900))


@pytest.fixture
def plan(monkeypatch):
    """Without saving the figure, which takes longer than the rest."""
    monkeypatch.setattr(Chart, "save", lambda *_: None)

    def run(*overrides):
        assert main(["plan", *overrides, "out=p"]) == 0
        return json.loads(Path("p/plan.json").read_text())

    return run


@pytest.mark.parametrize(("speedup", "instances"), [(0.1, 1), (3, 14)])
def test_it_finds_the_known_size_and_rate(plan, speedup, instances):
    found = plan(*EVENLY, f"load.speedup={speedup}")
    assert found["min_instances"] == instances
    assert found["max_speedup"] == pytest.approx(20 / 45, rel=0.011)
    (option,) = found["options"]
    assert (option["gpus"], option["max_qps"]) == (4 * instances, pytest.approx(20, rel=0.011))
    assert option["simulations"] <= 25


def test_a_set_rate_takes_the_place_of_the_traces_times(plan, capsys):
    Path("trace.csv").write_text("num_prefill_tokens,num_decode_tokens\n" + "100,1\n" * 900)
    # So large a shape makes the gaps even. One instance fails, so each request is also run alone.
    found = plan(*EVENLY, "cluster.instances=1", "load.rate_rps=25", "load.burstiness=1e9")
    assert found["min_instances"] == 3
    assert found["max_speedup"] == pytest.approx(10 / 25, rel=0.011)
    assert "at 1× 25 requests/s" in capsys.readouterr().out


def test_simulate_confirms_both_answers(plan):
    found = plan(*STEADY)

    def meets(instances, speedup):
        result = cascade.simulate(*STEADY, cluster={"instances": instances}, load={"speedup": speedup})
        return result.summary["worst_bin_attainment"] >= 0.9

    assert [meets(found["min_instances"] - fewer, 1) for fewer in (0, 1)] == [True, False]
    assert [meets(2, found["max_speedup"] * more) for more in (1, 1.011)] == [True, False]


def test_the_targets_can_be_changed(plan):
    # One instance takes 90 s over these 20 s of requests, two take 45 s, and three 30 s.
    lax = [*EVENLY, "slo.ttft_s=1000"]
    assert plan(*lax, "capacity.ttft_p99_s=20")["min_instances"] == 3
    assert plan(*EVENLY, "slo.ttft_s=2.5", "capacity.attainment=0.2")["min_instances"] == 3


def test_a_trace_too_short_to_load_the_cluster_says_so(plan, capsys):
    write_trace([(0, 100, 1), (1, 100, 1)])
    assert plan(*EVENLY)["min_instances"] == 1
    assert "too short to find a limit" in capsys.readouterr().out


def test_it_names_the_requests_that_miss_on_an_idle_instance(plan, capsys):
    write_trace([(0, 100, 1), (1, 200, 1), (2, 100, 2), (3, 2000, 1), (4, 100, 1)])
    found = plan(*EVENLY, "slo.tpot_s=0.0005", "memory.hbm_tokens=1000")
    assert (found["min_instances"], found["max_speedup"], found["options"][0]["simulations"]) == (
        None,
        None,
        2,
    )
    misses = pd.read_csv("p/idle_misses.csv")
    assert dict(zip(misses.request, misses.misses, strict=True)) == {1: "ttft", 2: "tpot", 3: "size"}
    assert misses.ttft_s[0] == pytest.approx(0.2)
    assert "3 requests miss even on an idle instance" in capsys.readouterr().out
    plan(*EVENLY, "slo.ttft_s=5")
    assert not Path("p/idle_misses.csv").exists()


def test_a_prompt_that_is_in_time_only_when_cached_is_no_idle_miss(plan):
    rows = [
        {"timestamp": 100 * i, "input_length": 1024, "output_length": 1, "hash_ids": [1, 2]}
        for i in range(50)
    ]
    Path("same.jsonl").write_text("\n".join(map(json.dumps, rows)))
    cached = [*EVENLY, "trace.path=same.jsonl", "trace.block_tokens=512"]
    assert plan(*cached, "capacity.attainment=1")["options"][0]["idle_misses"] == 1


def test_too_low_a_limit_on_instances_is_not_blamed_on_the_requests(plan, capsys):
    found = plan(*EVENLY, "max_instances=4")
    assert (found["min_instances"], found["options"][0]["idle_misses"]) == (None, 0)
    assert "No size up to max_instances=4" in capsys.readouterr().out


def test_it_takes_every_policy(plan):
    names = sorted({file.stem for file in (CONF / "policy").glob("*.yaml")} - {"base"})
    found = plan(*STEADY, f"policies=[{','.join(names)}]", "capacity.tolerance=0.2")
    assert [(each["policy"], each["min_instances"]) for each in found["options"]] == [(n, 5) for n in names]


def test_gpu_types_are_priced_and_held_to_the_slos_of_the_first():
    # With SLOs of its own, which are multiples of its idle times, any GPU would meet them at a low rate.
    write_trace((i, 1000, 20) for i in range(50))
    common = ["trace.path=trace.csv", "slo.ttft_scale=1.2", "policy=fcfs"]
    assert (
        main(["plan", *common, "gpus=[gb200,h100]", "prices=[10,3]", "capacity.tolerance=0.2", "out=p"]) == 0
    )
    found = json.loads(Path("p/plan.json").read_text())
    assert found["slo"] == cascade.simulate(*common).summary["slo"]
    fast, slow = found["options"]
    assert (fast["gpus"], fast["cost_per_hour"]) == (4, 40)
    assert (slow["hardware"], slow["gpus"], slow["idle_misses"]) == ("h100", None, 50)
    assert pd.read_csv("p/plan.csv").cost_per_hour.fillna(0).tolist() == [40, 0]
    assert Path("p/plan.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["gpus=[gb200,h10]"], "did you mean 'h100'"),
        (["gpus=[gb200,gb200]"], "4 × gb200 twice"),
        (["gpus=[gb200,h100]", "prices=[3]"], "prices needs one value for each GPU type"),
        (["prices=[-1]"], "prices[0]"),
        (["model=llama3_405b", "gpus=[gb200,h100]", "tensor_parallel=[4,2]"], "does not fit on 2 × h100"),
        (["policies=[]"], "policies"),
        (["trace=synthetic"], "set load.rate_rps"),
        (["load.concurrency=8"], "under load.concurrency"),
        (["load.concurrency=8", "load.rate_rps=5"], "under load.concurrency"),
        (["capacity.attainment=90"], "capacity.attainment"),
    ],
)
def test_bad_input_names_its_cause(overrides, message, capsys):
    assert main(["plan", *overrides]) == 2
    assert message in capsys.readouterr().err
