import itertools
import json
from pathlib import Path

import msgspec
import pandas as pd
import pytest

from analysis.pipeline.jobs.sweeps import Capacities
from analysis.pipeline.store import Store
from analysis.studies.league.figure import write_league
from analysis.studies.league.job import RankPolicies
from analysis.studies.league.tuning import Best, Option, capacity, tuned
from analysis.workflow.league import plan_league
from cascade import simulate
from cascade.errors import InputError
from cascade.files import write_json
from cascade.planning.search import CapacityRule
from cascade.resolve import resolve
from support.jobs import build

RULE = CapacityRule(attainment=0.9, ttft_p99_s=60, tolerance=0.01, all_traces=False)
OPTIONS = [Option(*pair) for pair in itertools.product([128, 512, 2048], ["a", "b", "c"])]
SMALL = ["hardware=linear", "model=llama3_70b", "cluster.instances=2", "slo.ttft_s=1", "slo.tpot_s=0.05"]
OPEN = [*SMALL, "trace=synthetic", "trace.requests=400", "load.rate_rps=20"]
SESSIONS = [*SMALL, "trace=agentic", "trace.requests=300", "trace.input_scale=0.02", "load.duration_s=200"]


def best_of(capacities, *, full_grid):
    def probe(option, load):
        return {"worst_bin_attainment": 0.9 * capacities.get(option, 0) / load, "ttft_p99_s": 0}

    return tuned(probe, RULE, OPTIONS, Best(OPTIONS[0], 1.0), full_grid=full_grid)


@pytest.mark.parametrize("full_grid", [False, True])
def test_tuning_climbs_to_the_best_budget_and_router(full_grid):
    capacities = {each: {128: 1, 512: 3, 2048: 2}[each.token_budget] * {"a": 1, "b": 1.1, "c": 1.3}[each.router]
                  for each in OPTIONS}  # fmt: skip
    best = best_of(capacities, full_grid=full_grid)
    assert best.option == (512, "c")
    assert 3.9 / 1.01 <= best.load <= 3.9


def test_only_the_full_grid_finds_a_pair_whose_halves_each_lose():
    capacities = {OPTIONS[0]: 1.0, Option(2048, "c"): 2.0}
    assert best_of(capacities, full_grid=False).option == OPTIONS[0]
    assert best_of(capacities, full_grid=True).option == (2048, "c")


def test_a_start_with_no_capacity_does_not_end_the_search():
    assert best_of({Option(512, "a"): 0.3}, full_grid=False) == (
        Option(512, "a"),
        pytest.approx(0.3, rel=0.01),
    )
    assert best_of({}, full_grid=True).load == 0


@pytest.mark.parametrize(("dip", "expected"), [(0.89, 2.0), (0.5, 1.2)])
def test_a_search_looks_past_loads_that_fail_narrowly(dip, expected):
    def probe(option, load):
        attainment = 0.5 if load > 2 else dip if 1.2 < load < 1.7 else 0.91
        return {"worst_bin_attainment": attainment, "ttft_p99_s": 0}

    assert capacity(probe, RULE, OPTIONS[0], 1.19).load == pytest.approx(expected, rel=0.01)


def test_a_setting_that_no_load_overloads_is_refused():
    with pytest.raises(InputError, match="every load up to 30"):
        best_of({OPTIONS[0]: 100}, full_grid=False)


def planned(overrides=(), **league):
    overrides, store = ["league.enabled=true", *overrides], Store()
    values = resolve("pipeline", overrides)
    small = {"policies": [], "token_budgets": [128, 512], "routers": ["round_robin"], "ablations": {}}
    values["league"] |= small | {"tuning": {}, "held_out": {"open": OPEN}} | league
    return store, plan_league(values, overrides, store, RULE)


def test_a_capacity_meets_the_rule_when_its_option_is_simulated_again():
    ablations = {"no_keeping": {"keep_s": 0.0}}
    store, jobs = planned(tuning={"sessions": SESSIONS}, ablations=ablations)
    for output in jobs.rows:
        build(store, output)
        assert (
            msgspec.json.decode(msgspec.json.encode(store.jobs[output]), type=RankPolicies)
            == store.jobs[output]
        )
    write_league(Path("out"), Path("captions.json"), *map(Path, jobs.rows))
    rows = pd.read_csv("out/league.csv").set_index(["setting", "policy"])
    assert list(rows.loc["open"].index) == ["fcfs_prefetch", "cascade_plus", "cascade_plus: no_keeping"]
    assert list(rows.unit.xs("cascade_plus", level="policy")) == ["sessions", "requests/s"]

    best = rows.loc["sessions", "fcfs_prefetch"]
    keys = [*SESSIONS, "policy=fcfs_prefetch", f"engine.token_budget={int(best.token_budget)}"]
    keys.append(f"cluster.router={best.router}")
    assert RULE.met_by(simulate(*keys, f"load.concurrency={int(best.capacity)}").summary)
    assert not RULE.met_by(simulate(*keys, f"load.concurrency={int(1.2 * best.capacity) + 1}").summary)


def test_a_file_joins_with_one_key_and_leaves_the_other_jobs_alone():
    Path("mine.py").write_text("def order(request):\n    return request.input_tokens\n")
    both = {"tuning": {"sessions": SESSIONS}}
    _, without = planned(**both)
    store, jobs = planned(files=["mine.py"], **both)
    [added] = set(jobs.rows) - set(without.rows)
    assert [policy.name for policy in store.jobs[added].tuned] == ["mine"]
    assert [setting.name for setting in store.jobs[added].settings] == ["sessions", "open"]
    assert set(without.rows) < set(jobs.rows)
    assert planned(["policy.path=mine.py"], **both)[1].rows == jobs.rows


def test_the_default_suite_is_planned_whole_or_without_the_absent_traces(real_traces, monkeypatch):
    def settings():
        store = Store()
        jobs = plan_league(resolve("pipeline", []), [], store, RULE)
        return {(each.half, each.name) for output in jobs.rows for each in store.jobs[output].settings}

    whole = settings()
    assert sorted(half for half, _ in whole) == ["held_out"] * 7 + ["tuning"] * 8
    monkeypatch.setenv("CASCADE_TRACES", "nowhere")
    assert {name.partition(",")[0] for _, name in whole - settings()} == {"Azure", "Mooncake", "Weka"}


def test_a_run_with_other_settings_has_no_league_unless_it_names_it():
    assert plan_league(resolve("pipeline", ["seed=3"]), ["seed=3"], Store(), RULE) is None


@pytest.mark.parametrize(
    ("league", "message"),
    [
        ({"tuning": {"open": OPEN}}, "both have a setting 'open'"),
        ({"held_out": {"typo": ["slo.ttf_s=1"]}}, "league.held_out, typo: unknown key 'slo.ttf_s'"),
        ({"held_out": {"gone": []}}, "no setting"),
        ({"routers": ["nearest"]}, "league.routers.*choose from"),
        ({"files": ["absent.py"]}, "absent.py"),
        ({"ablations": {"odd": {"keep": 1}}}, "league.ablations.odd.keep"),
    ],
)
def test_a_bad_league_is_refused(league, message):
    with pytest.raises(InputError, match=message):
        planned(**league)


def test_the_caption_gives_the_geometric_mean_the_worst_case_and_the_best_baseline():
    capacities = {
        "one": {"fcfs_prefetch": 2, "lars": 3, "vtc": 0, "cascade_plus": 8, "cascade_plus: odd": 20},
        "two": {"fcfs_prefetch": 10, "lars": 15, "vtc": 90, "cascade_plus": 9, "cascade_plus: odd": 100},
        "none": {"fcfs_prefetch": 0, "lars": 0, "vtc": 0, "cascade_plus": 5, "cascade_plus: odd": 5},
    }
    rows = [
        {"setting": setting, "half": "held_out", "policy": policy, "capacity": capacity, "source": "made up"}
        for setting, by_policy in capacities.items()
        for policy, capacity in by_policy.items()
    ]
    write_json(Path("rows.json"), Capacities(rows=rows))
    write_league(Path("out"), Path("captions.json"), Path("rows.json"))
    caption = json.loads(Path("captions.json").read_text())["league"]["caption"]
    assert "1.90× as a geometric mean of 2, and 0.90× at worst (two)" in caption
    assert "The best of the others is LARS, at 1.50×" in caption
