"""The search for the inferred point, on a cluster whose capacity is known: 30 requests a second."""

import json
import math
from pathlib import Path
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from analysis.pipeline.store import Store
from analysis.studies.cascade.inferred import cluster, job, search, study
from analysis.studies.cascade.inferred.cluster import PaperCluster, scaled, swung
from analysis.studies.cascade.inferred.design import Design, Unknown, split
from analysis.studies.cascade.inferred.figure import write_inferred
from analysis.workflow.inferred import plan_inferred
from cascade.errors import InputError
from cascade.files import write_json
from cascade.resolve import resolve
from cascade.sim.step_time import StepTime
from support.cases import Req, make_config, make_system, make_trace

STEPS = Unknown(label="Slower steps", key="step_scale", start=1, limit=2, farthest=9, yardstick="A guess")
DESIGN = Design(
    models=["llama3_70b"],
    violation_rate=0.6,
    tolerance=0.025,
    seeds=2,
    policies=["sjf"],
    unknowns={
        "steps": STEPS,
        "prefill": replace(STEPS, label="Slower prefills", key="prefill_scale", limit=4),
        "link": replace(STEPS, label="No pool to read", key="memory.dram_gb_s", start=9, farthest=1),
    },
    fitted=["steps", "prefill", "link"],
    probes={"Our defaults": {}},
    cross_check=None,
)


def small_cluster(seed=0, **slo):
    """Ten requests a second, of 100 ms each on average, on three instances."""
    rng = np.random.default_rng(seed)
    lengths = rng.integers(20, 181, 1500).tolist()
    trace = make_trace([Req(row / 10, tokens) for row, tokens in enumerate(lengths)])
    targets = {"ttft_s": 4.0, "tpot_s": 1.0} | slo
    config = make_config(cluster={"instances": 3}, model={"name": "llama3_70b"}, slo=targets)
    return PaperCluster(config.changed({"seed": seed}), make_system(config), trace)


def test_prefills_and_decodes_scale_apart():
    model = StepTime(
        source="", knots_tokens=(1, 101), base_ms=(4, 14), mixed_ms=1, pair_ms=0.01, kv_token_ms=0.1
    )
    slower = scaled(model, 101, prefill=3, decode=2, mixed_share=0.5)
    assert slower.step_s(101, 50, 0, 0) == pytest.approx(3 * model.step_s(101, 50, 0, 0))
    assert slower.step_s(0, 0, 1, 70) == pytest.approx(2 * model.step_s(0, 0, 1, 70))
    assert slower.mixed_ms == pytest.approx(3 * 1 + 0.5 * 2 * 4)
    assert scaled(model, 101, prefill=1, decode=5, mixed_share=0).base_ms == pytest.approx((20, 20))


def test_a_swing_moves_the_rate_and_keeps_the_span():
    trace = make_trace([Req(5 + row, 1) for row in range(4001)])
    arrival_s = swung(trace, 0.5).arrival_s
    gaps_s = np.diff(arrival_s)
    assert (arrival_s[0], arrival_s[-1]) == pytest.approx((5, 4005))
    assert (1 / gaps_s.max(), 1 / gaps_s.min()) == pytest.approx((0.5, 1.5), abs=0.01)


def test_table_iii_implies_the_scale_that_makes_its_rule_give_its_targets():
    ours = small_cluster(ttft_s=3.0, tpot_s=0.02)
    ttft_s = 10 * np.percentile(ours.trace.input_tokens, 90) / 1e3
    assert ours.number("prefill_scale", "table3") == pytest.approx(3 / ttft_s)
    assert ours.number("decode_scale", "table3") == pytest.approx(0.02 / (5 * 0.001))


@pytest.mark.parametrize(
    ("start", "farthest", "guess"), [(1, 100, 2), (1, 100, 50), (100, 1, 50), (0, 100, 99)]
)
def test_the_search_finds_a_cliff_from_either_side(start, farthest, guess):
    def rate(value):
        return 1 / (1 + math.exp(math.copysign(1, farthest - start) * (20 - value)))

    value, reached = search.solve(rate, start, farthest, [guess], DESIGN)
    assert reached
    assert rate(value) == pytest.approx(0.6, abs=0.025)


def test_a_target_out_of_reach_gives_the_nearest_value():
    assert search.solve(lambda value: value / 100, 1, 9, [2], DESIGN) == (9, False)


def test_the_rule_takes_the_most_plausible_fit_whose_other_figures_do_not_fail():
    right = {"best_bin": 0.6, "worst_bin": 0.6, "unfairness": 0.02, "queueing_share": 0.9, "ttft_p90_s": 50}

    def fits(past_limit, reached=True, **measures):
        numbers = dict.fromkeys(("seed", "value", "limit", "busy_step_ms", "modelled_busy_step_ms"), 1)
        numbers |= {"reached": reached, "past_limit": past_limit, "measures": {"fcfs": right | measures}}
        return [search.Fit(unknown="", model="llama3_70b", **numbers)]

    bad = {"short": fits(1, reached=False), "wrong cause": fits(1, queueing_share=0.1)}
    assert search.choose(bad) is None
    assert search.choose(bad | {"far": fits(9), "near": fits(2, ttft_p90_s=9)}) == "near"
    assert search.choose({"partly": fits(1, ttft_p90_s=9), "holds": fits(1)}) == "holds"


@pytest.fixture
def inferred(monkeypatch):
    """The inference, and each of its simulations' policy and estimator."""
    runs, simulate = [], cluster.simulate

    def spy(config, system, *rest):
        runs.append((config.policy.name, system.estimator))
        return simulate(config, system, *rest)

    def refit(_, system):
        return SimpleNamespace(estimator=system.estimator._replace(guardband=system.step_time.base_ms[-1]))

    monkeypatch.setattr(cluster, "simulate", spy)
    monkeypatch.setattr(cluster, "fit_estimator", refit)
    by_seed = [[small_cluster(seed)] for seed in range(2)]
    return study.infer(DESIGN, by_seed, None, [make_config("sjf").policy]), runs


def test_the_fit_finds_the_overload_and_ends_before_any_other_policy_runs(inferred):
    inference, runs = inferred
    assert inference.chosen == "prefill"
    # The queue must pass 4 s after 40% of the 150 s, so work arrives about 1 + 4 / 60 times too fast.
    chosen = [fit for fit in inference.fits if fit.unknown == "prefill"]
    assert [fit.value for fit in chosen] == pytest.approx(
        [3.2, 3.2], rel=0.05
    )  # the drawn lengths vary by 2%
    steps, _, link, _ = inference.fits
    assert steps.past_limit == pytest.approx(steps.value / 2)
    assert (link.reached, list(link.measures)) == (False, ["fcfs"])

    assert [policy for policy, _ in runs] == ["fcfs"] * (len(runs) - 3) + ["sjf"] * 3
    assert runs[-1][1].guardband > 3000  # the estimator is fitted again, to the slower steps


def test_the_figure_scores_the_predictions_against_the_paper(inferred):
    inference, _ = inferred
    write_json(Path("found.json"), inference)
    write_inferred(Path("found.json"), Path("out"), Path("captions.json"))
    scores = json.loads(Path("out/inferred.json").read_text())["scores"]
    [shortest] = [
        s for s in scores if (s["unknown"], s["policy"], s["measure"]) == ("prefill", "sjf", "p0-50")
    ]
    assert (shortest["seeds"], shortest["paper"], shortest["mean"]) == (2, [0.12, 0.16], 0)
    assert "Slower prefills" in Path("captions.json").read_text()

    write_json(Path("found.json"), replace(inference, chosen=None))
    write_inferred(Path("found.json"), Path("out"), Path("captions.json"))
    assert "there is no inferred point" in Path("captions.json").read_text()


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"step_scal": 2}, "unknown field `step_scal`"),
        ({"memory": {"nvme_gb_s": -1}}, "at `..memory.nvme_gb_s`"),
        ({"engine.max_seqs": 8}, "cannot change engine.max_seqs"),
    ],
)
def test_a_value_that_cannot_be_applied_is_refused(values, message):
    with pytest.raises(InputError, match=message):
        split(make_config(), values)


def test_a_run_has_the_study_at_the_papers_settings_or_when_it_names_it():
    values, store = resolve("pipeline", []), Store()
    planned = plan_inferred(values, [], store)
    found = store.jobs[planned.found]
    assert [{each.config.seed for each in models} for models in found.by_seed] == [{s} for s in range(5)]
    assert set(found.inputs()) <= set(store.jobs)
    assert msgspec.json.decode(msgspec.json.encode(found), type=job.InferPoint).key() == found.key()

    assert plan_inferred(values | {"seed": 3}, ["seed=3"], store) is None
    assert plan_inferred(values | {"seed": 3}, ["seed=3", "inferred.enabled=true"], store) == planned
    with pytest.raises(InputError, match="has 'none', which is none of"):
        plan_inferred(values | {"inferred": values["inferred"] | {"fitted": ["none"]}}, [], store)
