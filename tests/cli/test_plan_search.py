"""`cascade plan search=...`, on linear hardware and short traces."""

import html
import itertools
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cascade
from analysis.report.plan_page import pareto_front, write_plan_page
from cascade.cli import plan_search
from cascade.cli.main import main
from cascade.files import read_json
from cascade.planning.bound import instances_bound
from cascade.planning.demand import Demand
from cascade.planning.search import CapacityTargets
from cascade.resolve import resolve, to_config
from cascade.results.slo import class_slos
from cascade.serving.settings import PluginSettings
from cascade.simulation import simulate
from cascade.traces.workloads import load_workload
from profiling.systems import load_system

OWN = ["trace.path=trace.csv", "model=llama3_70b", "model.tensor_parallel=1"]
SLOS = ["slo.ttft_s=0.8", "slo.tpot_s=0.03"]
LINEAR = ["hardware=linear", "hardware.base_ms=10", "hardware.per_token_ms=0.1"]
NO_POOLS = ["memory.dram_gb=0", "memory.nvme_gb=0"]
BURSTY = [*OWN, *SLOS, *LINEAR, *NO_POOLS]
# A step takes 1 ms a token, so an instance serves ten of the 45 requests a second.
STEADY = [*OWN, *NO_POOLS, "hardware=linear", "hardware.base_ms=0", "hardware.per_token_ms=1", "policy=fcfs"]
STEADY += ["trace.path=steady.csv", "slo.ttft_s=0.15", "slo.tpot_s=1", "cluster.router=round_robin"]


@pytest.fixture(autouse=True)
def traces():
    rng = np.random.default_rng(0)
    bursty = {
        "time_s": rng.gamma(0.5, 0.15, 300).cumsum(),
        "input_tokens": rng.integers(100, 2500, 300),
        "output_tokens": rng.integers(1, 40, 300),
        "class": rng.choice(["Live chat", "batch"], 300),
    }
    pd.DataFrame(bursty).to_csv("trace.csv", index=False)
    steady = {"time_s": np.arange(900) / 45, "input_tokens": 100, "output_tokens": 1}
    pd.DataFrame(steady).to_csv("steady.csv", index=False)


@pytest.fixture
def plan(monkeypatch):
    """In this process, and without the page, which takes longer than the rest."""
    monkeypatch.setattr(plan_search, "write_plan_page", lambda *_: None)

    def run(*overrides):
        assert main(["plan", "workers=1", *overrides, "out=p"]) == 0
        return json.loads(Path("p/plan.json").read_text())

    return run


def meets(summary):
    return summary["worst_bin_attainment"] >= 0.9 and summary["ttft_p99_s"] <= 60


def test_no_point_of_the_grid_is_cheaper(plan):
    budgets, routers, policies = [128, 512, 2048], ["cache_aware", "round_robin"], ["fcfs", "edf"]
    grid = ["grid.token_budget=[128,2048]", "grid.router=[round_robin]", "policies=[fcfs,edf]"]
    found = plan(*BURSTY, *grid, "search=[token_budget,router]", "prices=[3]")
    best = found["best"]
    passing = [
        count
        for budget, router, policy, count in itertools.product(
            budgets, routers, policies, range(1, best["gpus"] + 1)
        )
        if meets(
            cascade.simulate(
                *BURSTY,
                policy=policy,
                engine={"token_budget": budget},
                cluster={"router": router, "instances": count},
            ).summary
        )
    ]
    assert (best["gpus"], best["cost_per_hour"]) == (min(passing), 3 * min(passing))
    assert best["gpus"] < found["given"]["gpus"]
    assert found["search"]["designs"] == 12


def test_it_finds_the_cheapest_split_where_prefills_would_stall_decodes(plan):
    keys = [*BURSTY, "policy=fcfs", "slo.tpot_s=0.0115"]
    best = plan(*keys, "search=[prefill]")["best"]
    passing = [
        (decoders + prefillers, prefillers)
        for decoders, prefillers in itertools.product(range(1, best["gpus"] + 1), range(best["gpus"]))
        if decoders + prefillers <= best["gpus"]
        and meets(
            cascade.simulate(*keys, cluster={"instances": decoders, "prefill_instances": prefillers}).summary
        )
    ]
    assert best["gpus"] == min(passing)[0]
    assert (best["gpus"], best["prefill_instances"]) in passing
    assert best["prefill_instances"] > 0
    assert list(best["utilization"]) == ["decoders", "prefillers"]
    assert best["prefill_vllm_command"] in Path("p/vllm_serve_prefill.sh").read_text()
    assert Path("p/prefill_scheduler.json").exists()


@pytest.mark.parametrize(
    "slos", [SLOS, [], ["+slo.ttft_s.live_chat=0.9"]], ids=["given", "derived", "one class"]
)
def test_the_overrides_simulate_each_option_again(plan, slos):
    # Derived SLOs would change with the token budget.
    rest = [
        *LINEAR,
        "seed=3",
        "load.speedup=1.5",
        "policy=edf",
        "policy.overtake=true",
        "policies=[edf,fcfs]",
    ]
    found = plan(*OWN, *slos, *rest, "search=[token_budget]", "grid.token_budget=[128]")
    assert len(found["options"]) == 2
    for option in found["options"]:
        again = cascade.simulate(*OWN, *slos, *option["overrides"]).summary
        assert (again["slo"], again["ttft_p99_s"]) == (found["slo"], option["ttft_p99_s"])
        assert meets(again)


def test_the_figures_of_a_fleet_that_is_known_in_closed_form(plan):
    found = plan(*STEADY, "search=[]", "prices=[2]")
    best = found["best"]
    assert (best["instances"], best["cost_per_hour"], found["min_instances"]) == (5, 10, 5)
    assert found["max_speedup"] == pytest.approx(50 / 45, rel=0.011)
    assert best["cost_per_million_tokens"] == pytest.approx(10 / (45 * 101 * 3600) * 1e6, rel=0.01)
    assert best["utilization"]["instances"]["busy"] == pytest.approx(0.9, rel=0.01)
    assert best["binds"].startswith("What binds is compute")
    assert [round(each["ttft_error"], 1) for each in found["margins"]] == [0.3, 0.6]  # of kernel times alone


def test_the_fleet_is_sized_again_at_a_calibrations_own_error(plan):
    Path("calibration.json").write_text(json.dumps({"corrections": {}, "ttft_error": 0.4, "tpot_error": 0.4}))
    found = plan(*STEADY, "search=[]", "hardware.calibration=calibration.json")
    assert (found["best"]["instances"], [each["instances"] for each in found["margins"]]) == (
        5,
        [7],
    )  # 4.5 × 1.4


@pytest.mark.parametrize(
    ("overrides", "limit"),
    [
        (["slo.tpot_s=0.02", "slo.ttft_s=9"], "the time between tokens"),
        (["engine.max_seqs=1"], "the slots"),
        (["memory.hbm_tokens=2560", "engine.max_seqs=128", "slo.tpot_s=1"], "the KV cache"),
    ],
)
def test_it_names_what_binds(plan, overrides, limit):
    assert limit in plan(*BURSTY, "policy=fcfs", *overrides, "search=[]")["best"]["binds"]


def test_what_binds_a_lone_instance_is_what_a_narrower_one_lacks(plan):
    keys = [*BURSTY, "policy=fcfs", "load.speedup=0.1", "slo.ttft_s=9", "slo.tpot_s=1"]
    keys += ["search=[tensor_parallel]", "grid.tensor_parallel=[2]"]
    assert "nothing binds" in plan(*keys)["best"]["binds"]
    best = plan(*keys, "hardware.gpu_memory_gb=52.4")["best"]  # the weights leave one GPU under 2,000 tokens
    assert (best["instances"], best["tensor_parallel"]) == (1, 2)
    assert "do not fit: at width 1, " in best["binds"]


def test_it_says_when_one_request_decides_the_answer(plan):
    assert "only 3 of the requests" in plan(*BURSTY, "policy=fcfs", "search=[]")["notes"][-1]
    assert not any("length bin" in note for note in plan(*STEADY, "search=[]")["notes"])


def test_a_pool_is_bought_only_while_it_is_cheaper_than_the_gpus_that_it_saves(plan):
    shared = ["trace=synthetic", "trace.requests=400", "trace.input_tokens=2048", "trace.output_tokens=2"]
    shared += ["trace.shared_prefix_tokens=2000", "trace.prefix_groups=20", "load.rate_rps=12"]
    keys = [*shared, *OWN[1:], *LINEAR, *NO_POOLS, "policy=fcfs", "memory.hbm_tokens=4096", "slo.ttft_s=2"]
    keys += ["search=[pools]", "grid.pools=[[100,0]]", "prices=[2]"]
    cheap, dear = (plan(*keys, f"pool_prices.dram_gb={price}")["best"] for price in (0.001, 1))
    assert (cheap["dram_gb"], cheap["cost_per_hour"]) == (100, pytest.approx(2.1 * cheap["gpus"]))
    assert (dear["dram_gb"], dear["cost_per_hour"]) == (0, 2 * dear["gpus"])
    assert cheap["gpus"] < dear["gpus"]
    assert "memory.pools=local" in cheap["overrides"]


def test_all_takes_the_grids_policies_unless_one_is_given_and_leaves_out_what_cannot_run(plan):
    keys = [each for each in STEADY if each != "policy=fcfs"]
    keys += ["search=all", "model.tensor_parallel=2", "hardware.gpu_memory_gb=40", "memory.dram_gb=5"]
    keys += ["grid.tensor_parallel=[1]", "grid.token_budget=[]", "grid.max_seqs=[]", "grid.router=[]"]
    found = plan(*keys, "grid.policies=[fcfs]")
    assert found["search"]["values"]["policy"] == ["cascade", "fcfs"]
    assert (found["best"]["dram_gb"], found["best"]["cost_per_hour"]) == (0, 2.5 * found["best"]["gpus"])
    assert "does not fit on 1 × linear" in found["search"]["left_out"][0]
    assert "assumed, in US dollars" in " ".join(found["assumptions"])
    assert plan(*keys, "policy=edf")["search"]["values"]["policy"] == ["edf"]


def test_a_budget_that_leaves_no_kv_cache_is_passed_over(plan):
    keys = ["hardware.reserved_gb=auto", "search=[token_budget]", "grid.token_budget=[1000000]"]
    assert plan(*STEADY, *keys)["search"]["values"]["token_budget"] == [512]


def test_when_no_fleet_will_do_it_says_why_and_leaves_no_stale_command(plan):
    plan(*STEADY, "search=[]")
    found = plan(*STEADY, "search=[router]", "slo.ttft_s=0.05")
    assert (found["best"], found["search"]["simulations"]) == (None, 2)
    assert "even with each request alone" in found["notes"][0]
    assert sorted(path.name for path in Path("p").iterdir()) == [
        "idle_misses.csv",
        "plan.json",
        "scheduler.json",
    ]
    assert "max_instances=4" in plan(*STEADY, "search=[]", "max_instances=4")["notes"][0]


def test_sessions_are_searched_at_their_concurrency(plan, capsys):
    rows = ["session_id,delay,input_length,output_length", "a,,100,1", *["a,0,100,1"] * 9]
    Path("turns.csv").write_text("\n".join(rows))
    own = [*OWN[1:], "trace.path=turns.csv", "trace.history=included", "slo.ttft_s=2.05", "slo.tpot_s=1"]
    keys = [
        *STEADY,
        *own,
        "engine.prefix_caching=false",
        "engine.max_seqs=1",
        "load.duration_s=100",
        "search=[]",
    ]
    best = plan(*keys, "load.concurrency=45")["best"]
    assert best["instances"] == 3  # each carries 20 sessions
    assert cascade.simulate(*own, *best["overrides"]).summary["ttft_p99_s"] == best["ttft_p99_s"]
    assert main(["plan", *keys]) == 2
    assert "give load.concurrency" in capsys.readouterr().err


def test_the_page_and_the_files_beside_it_are_the_same_on_two_workers(plan, monkeypatch):
    keys = [
        *BURSTY,
        "policy=edf",
        "model.name=a_model",
        "search=[token_budget]",
        "grid.token_budget=[128,2048]",
    ]
    alone = plan(*keys, "checkpoint=my/model")
    monkeypatch.setattr(plan_search, "write_plan_page", write_plan_page)
    found = plan(*keys, "checkpoint=my/model", "workers=2")
    assert found == alone
    words = shlex.split(found["best"]["vllm_command"])
    assert words[:3] == ["vllm", "serve", "my/model"]
    settings = read_json(
        Path(json.loads(words[words.index("--additional-config") + 1])["cascade"]), PluginSettings
    )
    assert str(settings.estimator.token_budget) == words[words.index("--max-num-batched-tokens") + 1]
    page = Path("p/plan.html").read_text()
    assert found["best"]["vllm_command"] in html.unescape(page)
    assert {link[:1] for link in re.findall(r'(?:src|href)="(?!data:)([^"]*)', page)} == {"#"}
    assert len(pd.read_csv("p/plan.csv")) > 3


def test_the_front_holds_only_fleets_that_pass_and_that_none_beats():
    runs = pd.DataFrame({"cost_per_hour": [1, 2, 2, 3, 4, 5], "ttft": [1, 6, 5, 5, 7, 2]})
    assert pareto_front(runs.assign(passes=runs.index > 0), "ttft").index.tolist() == [2, 5]


@pytest.mark.parametrize("policy", ["fcfs", "cascade", "cascade_plus"])
def test_stopping_early_and_the_bound_never_change_a_verdict(policy):
    config = to_config(resolve("config", [*BURSTY, f"policy={policy}", "memory.hbm_tokens=2496"]))
    system, trace = load_system(config), load_workload(config.trace, 0)
    slos, verdicts = class_slos(config, system, trace), set()
    for count, prefillers in itertools.product(range(1, 12, 2), (0, 3)):
        sized = config.changed({"cluster.instances": count, "cluster.prefill_instances": prefillers})
        summary = simulate(sized, system._replace(prefiller=system), trace, slos).summary
        for share, p99_s in itertools.product((0.2, summary["worst_bin_attainment"] or 0.5), (1, 60)):
            demand = Demand(trace, slos, CapacityTargets(share, p99_s, 0.01), 99)
            verdicts.add(verdict := demand.targets.met_by(summary))
            assert demand.is_met_by(sized, system._replace(prefiller=system)) == verdict
            assert not verdict or instances_bound(sized, system, demand) <= count
    assert verdicts == {True, False}


def test_the_bound_spares_the_simulations_of_a_steady_load(plan):
    found = plan(*STEADY, "search=[router]", "capacity.attainment=0.99")["search"]
    assert (found["bounded"], found["simulated"]) == (4, 0)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["search=[token_buget]"], "did you mean 'token_budget'"),
        (["search=policy"], "have the keys gpus and policies"),
        (["search=true"], "search"),
        (["grid.max_seqs=[8]"], "add search=all"),
        (["search=[router]", "grid.max_seqs=[8]"], "search does not include max_seqs"),
        (["search=all", "grid.router=[best]"], "unknown router 'best'"),
        (["search=all", "grid.token_budget=[0]"], "grid.token_budget[0]"),
        (["search=all", "grid.pools=[500]"], "grid.pools[0]"),
        (["search=all", "workers=0"], "workers"),
    ],
)
def test_bad_input_names_its_cause(overrides, message, capsys):
    assert main(["plan", *overrides]) == 2
    assert message in capsys.readouterr().err
