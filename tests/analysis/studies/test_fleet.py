"""The fleet study: which runs have it, that its comparisons are fair, and what its figures compute."""

from functools import cache
from pathlib import Path
from typing import get_args, get_type_hints

import pandas as pd
import pytest

from analysis.pipeline.outputs import FLEET_FIGURES
from analysis.studies.fleet import common, prefill
from analysis.workflow.pipeline import Pipeline
from cascade.config.schema import ClusterConfig
from support.jobs import build


@cache
def planned(overrides=""):
    return Pipeline({"run": "x", "hydra": overrides})


def configs(pipeline, study, name):
    cells = study.figures[name].rows.cells
    return [pipeline.jobs[cell.outputs()[0]].runs[Path(cell.folder).name].scenario.config for cell in cells]


@pytest.mark.parametrize("overrides", ["experiment=quick", "experiment.fleet.enabled=false", "hardware=h200"])
def test_a_run_with_other_settings_leaves_it_out(overrides):
    assert not planned(overrides).study.figures.keys() & FLEET_FIGURES


def test_every_router_is_compared_on_local_pools():
    runs = configs(planned(), planned().study, "fleet_routers")
    routers = {each.cluster.router for each in runs if each.memory.pools == "local"}
    assert routers == set(get_args(get_type_hints(ClusterConfig)["router"]))


@pytest.mark.parametrize("size", ["study", "extended"])
def test_every_row_has_the_same_gpus_and_slos(size):
    runs = [each for name in FLEET_FIGURES for each in configs(planned(), getattr(planned(), size), name)]
    gpus = {
        each.cluster.instances * each.model.tensor_parallel
        + each.cluster.prefill_instances * each.prefiller().model.tensor_parallel
        for each in runs
    }
    assert gpus == {16}
    assert {(each.slo.ttft_s, each.slo.tpot_s) for each in runs} == {(5, 0.05)}


def test_a_run_s_own_trace_is_never_taken_for_the_stand_in():
    Path("mine.csv").write_text("time_s,input_tokens,output_tokens\n0,50,5\n1,60,5\n")
    pipeline = planned.__wrapped__("experiment=smoke trace.path=mine.csv experiment.fleet.seeds=1")
    runs = configs(pipeline, pipeline.study, "fleet_tiers")
    assert {(each.model.name, each.trace.name, each.trace.path) for each in runs} == {
        ("llama3_70b", "agentic", None)
    }


def test_the_best_setting_is_chosen_on_the_mean_and_the_ratio_is_taken_seed_by_seed():
    goodputs = {
        ("cascade", "a"): [30, 60],
        ("cascade", "b"): [40, 10],
        ("fcfs", "a"): [25, 5],
        ("edf", "b"): [20, 20],
    }
    runs = pd.DataFrame(
        {"policy": policy, "variant": variant, "seed": seed, "goodput_tok_s": goodput}
        for (policy, variant), by_seed in goodputs.items()
        for seed, goodput in enumerate(by_seed)
    ).assign(trace="t", load=1, load_unit="sessions", layout="separate")
    rows = prefill.with_best(common.means(runs, ["layout", "policy", "variant"], [common.GOODPUT]))
    assert rows.is_best.tolist() == [True, False, True, True]
    (ratios,) = prefill.over_strongest(runs, rows, "cascade").values()
    assert ratios.tolist() == [1.5, 3]


def test_the_hand_off_s_share_leaves_out_the_warm_up():
    requests = {"arrival_s": [1, 10, 11, 12], "ttft_s": [9, 9, 1, 3], "handoff_s": [9, 9, 1, 0]}
    pd.DataFrame(requests).to_parquet("requests.parquet")
    assert prefill.handoff_share(".", warmup_s=10) == 0.25


def test_its_figures_are_drawn_from_a_small_run():
    sizes = ["seeds=2", "sessions.duration_s=60", "sessions.warmup_s=10", "sessions.max_idle_s=1"]
    sizes += ["routers.concurrency=[2]", "tiers.concurrency=2", "prefill.concurrency=[2]"]
    small = "experiment=smoke hardware=linear trace.requests=200 trace.input_scale=0.01"
    pipeline = planned.__wrapped__(" ".join([small, *(f"experiment.fleet.{size}" for size in sizes)]))
    for name in FLEET_FIGURES:
        build(pipeline, f"results/x/figures/{name}.png")
    routers, tiers, layouts = (pd.read_csv(f"results/x/figures/{name}.csv") for name in FLEET_FIGURES)
    assert set(pd.concat([routers, tiers, layouts]).seeds) == {2}
    hits = routers.set_index(["router", "pools"]).cached_share
    assert hits["round_robin", "local"] < hits["round_robin", "shared"]
    assert len(tiers) == 6 * 3
    assert layouts.is_best.sum() == 2 * 4
    assert ((layouts.handoff_share > 0) == (layouts.layout == "separate")).all()
    assert "synthetic" in layouts.source[0]
