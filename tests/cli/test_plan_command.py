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


def test_the_gpus_and_the_cost_include_the_prefillers(plan, capsys):
    apart = [*EVENLY, "cluster.prefill_tensor_parallel=2", "prices=[3]", "capacity.tolerance=0.2"]
    (option,) = plan(*apart, "cluster.prefill_instances=5")["options"]
    assert (option["min_instances"], option["gpus"], option["cost_per_hour"]) == (1, 4 + 5 * 2, 42)
    (option,) = plan(*apart, "cluster.prefill_instances=4", "max_instances=8")["options"]
    assert (option["gpus"], option["idle_misses"]) == (None, 0)
    assert "cluster.prefill_instances=4 may be too few" in capsys.readouterr().out


def test_a_slow_hand_off_is_in_the_time_of_a_request_alone(plan):
    write_trace((i, 100, 1) for i in range(5))
    plan(
        *EVENLY, "cluster.prefill_instances=3", "cluster.kv_link_latency_ms=9000", "cluster.kv_link_gb_s=1e9"
    )
    assert pd.read_csv("p/idle_misses.csv").ttft_s.tolist() == pytest.approx([0.1 + 9 + 0.001] * 5)


# An instance takes one turn at a time, in 0.1 s, and none thinks. So N sessions have a TTFT of 0.1 N.
SESSIONS = [*EVENLY, "trace.path=turns.csv", "trace.history=included", "engine.prefix_caching=false"]
SESSIONS += [
    "memory.dram_gb=0",
    "memory.nvme_gb=0",
    "engine.max_seqs=1",
    "slo.ttft_s=2.05",
    "cluster.instances=1",
]


def write_turns(last_tokens=100):
    rows = ["a,,100,1", *["a,0,100,1"] * 8, f"a,0,{last_tokens},1"]
    Path("turns.csv").write_text("\n".join(["session_id,delay,input_length,output_length", *rows]))


def test_it_finds_the_most_sessions_and_simulate_confirms_it(plan, capsys):
    write_turns()
    found = plan(*SESSIONS, "load.duration_s=200")
    (option,) = found["options"]
    most = found["max_concurrency"]
    assert most == 20
    assert (found["min_instances"], found["max_speedup"], option["idle_misses"], option["notes"]) == (
        None,
        None,
        None,
        [],
    )
    at, over = (
        cascade.simulate(*SESSIONS, load={"concurrency": count, "duration_s": 200, "warmup_s": 50}).summary
        for count in (most, most + 1)
    )
    assert at["worst_bin_attainment"] >= 0.9 > over["worst_bin_attainment"]
    assert option["session_mean_s"] == at["session_mean_s"] == pytest.approx(10 * 2.0)
    assert "for 200 s, of which the first 50 s are a warm-up" in capsys.readouterr().out


def test_it_finds_the_fewest_instances_for_some_sessions():
    write_turns()
    keys = ["load.concurrency=45", "load.duration_s=100", "prices=[2]", "out=p"]
    assert main(["plan", *SESSIONS, *keys]) == 0
    found = json.loads(Path("p/plan.json").read_text())
    assert (found["concurrency"], found["min_instances"], found["options"][0]["cost_per_hour"]) == (45, 3, 24)
    assert pd.read_csv("p/plan.csv").max_concurrency[0] == found["max_concurrency"]


@pytest.mark.parametrize(
    ("given", "times_s"),
    [([], (3600, 900)), (["load.warmup_s=0"], (3600, 0)), (["load.warmup_s=4000"], (16000, 4000))],
)
def test_rejected_turns_are_misses_and_are_named(plan, capsys, given, times_s):
    write_turns(last_tokens=10**6)
    found = plan(*SESSIONS, *given)
    assert (found["config"]["load"]["duration_s"], found["config"]["load"]["warmup_s"]) == times_s
    assert (found["max_concurrency"], found["options"][0]["simulations"]) == (None, 1)
    assert pd.read_csv("p/idle_misses.csv").misses.tolist() == ["size"]
    assert "1 of the trace's 10 turns exceed the context or HBM" in capsys.readouterr().out


def test_sessions_at_a_rate_or_at_their_times_are_searched_by_rate(plan, capsys):
    write_turns()
    found = plan(*SESSIONS, "load.rate_rps=0.5", "load.burstiness=1e9", "load.duration_s=400")
    assert (found["max_concurrency"], found["max_speedup"]) == (None, pytest.approx(2, rel=0.1))
    plan(*SESSIONS, "load.rate_rps=50", "load.turns=recorded")
    assert "turns were sent before the reply" in capsys.readouterr().out
    assert main(["plan", *SESSIONS, "load.speedup=2"]) == 2
    assert "leave out load.speedup" in capsys.readouterr().err


def test_widths_are_compared_on_equal_gpus(plan, capsys):
    # A wider instance is no faster on linear hardware, so each GPU of it carries half as much.
    found = plan(*EVENLY, "cluster.instances=3", "gpus=[linear,linear]", "tensor_parallel=[1,2]")
    narrow, wide = found["options"]
    assert (found["instances"], narrow["instances"], wide["instances"]) == (4, 4, 2)
    assert [narrow["max_qps_per_gpu"], wide["max_qps_per_gpu"]] == pytest.approx([10, 5], rel=0.011)
    assert "at 4 GPUs for every option" in capsys.readouterr().out
