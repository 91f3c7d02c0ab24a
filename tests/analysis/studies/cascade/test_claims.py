import json
from pathlib import Path

import pandas as pd
import pytest
import yaml

from analysis.pipeline.run_folder import RunFolder
from analysis.report.claims import Scored, note, write_scores
from analysis.report.markup import latex_table, markdown_table
from analysis.report.opening import opening
from analysis.report.scoring import Expected, about, at_least, at_most, score, verdict
from analysis.studies.cascade.claims import scored
from analysis.studies.cascade.claims.catalogue import CLAIMS
from analysis.studies.cascade.claims.evidence import Evidence, alternatives
from analysis.studies.cascade.figures.common import Settings, comparable, main_means

QWEN, LLAMA = "qwen25_72b", "llama3_70b"
BY_ID = {claim.id: claim for claim in CLAIMS}


@pytest.mark.parametrize(
    ("expected", "ours", "result"),
    [
        (about(2.4, neutral=1), (2.05, 2.75), "holds"),
        (about(2.4, neutral=1), (2.0, 2.0), "partly"),
        (about(2.4, neutral=1), (9, 9), "partly"),
        (about(2.4, neutral=1), (1.001, 1.001), "fails"),
        (about(2.4, neutral=1), (0.9, 2.4), "fails"),
        (about(0.05, neutral=1), (0.5, 0.5), "partly"),
        (Expected(0.5, 0.7, neutral=0.15), (0.43, 0.8), "holds"),
        (Expected(0.5, 0.7, neutral=0.15), (0.0, 0.7), "fails"),
        (at_least(0, neutral=0), (-0.01, 5), "fails"),
        (at_most(0, neutral=0), (0.01, 0.01), "fails"),
        (at_most(0, neutral=0.5), (0.1, 0.1), "partly"),
        (about(1, neutral=0), None, "untestable"),
    ],
)
def test_verdicts(expected, ours, result):
    assert verdict(expected, ours) == result


def runs(experiment, policy, goodputs, missed=0.1, **labels):
    """A run for each seed, with these goodputs."""
    usual = {"point": "paper", "trace": "mixed", "model": QWEN, "variant": "", "value": None, "shrunk": False}
    return [
        usual
        | {"experiment": experiment, "policy": policy, "seed": seed, "goodput_tok_s": goodput}
        | {"violation_rate": missed, "requests": 1000, "source": "Simulated on x; y", "folder": experiment}
        | labels
        for seed, goodput in enumerate(goodputs)
    ]


def pair(experiment, goodputs, **labels):
    """FCFS at a goodput of 100, and Cascade."""
    fcfs = runs(experiment, "fcfs", [100] * len(goodputs), 0.6, **labels)
    return fcfs + runs(experiment, "cascade", goodputs, **labels)


def folder(*parts):
    rows = pd.DataFrame([row for part in parts for row in part])
    rows.to_csv("metrics.csv", index=False)
    study = {
        "models": [QWEN],
        "policies": [],
        "seeds": rows.seed.unique().tolist(),
        "model": QWEN,
        "policy": "cascade",
    }
    config = {
        "seed": 0,
        "study": study,
        "trace": {"name": "mixed", "path": None},
        "memory": {"nvme_gb_s": 14},
    }
    experiment = {"matched_violation_rate": 0.6, "capacity": {"attainment": 0.9}}
    Path("config.yaml").write_text(yaml.safe_dump(config | {"experiment": experiment}))
    return RunFolder(Path())


def judged(claim, *parts):
    run = folder(*parts)
    seeds = [Evidence.of(run, seed) for seed in run.seeds]
    return score(BY_ID[claim], seeds, list(alternatives(seeds)))


def test_a_figure_is_the_mean_over_seeds_and_the_verdict_says_when_they_disagree():
    result = judged("goodput_max", pair("main", [320, 220, 120]), pair("main", [100] * 3, model=LLAMA))
    assert result.ours.mean == pytest.approx((2.2, 2.2))
    assert result.ours.interval == pytest.approx((2.2 - 4.303 / 3**0.5, 2.2 + 4.303 / 3**0.5), abs=1e-3)
    assert result.verdict == "depends"
    assert note(result) == "On the mean at our defaults: holds. The seeds disagree: holds on 1, partly on 2."
    assert judged("goodput_max", pair("main", [250, 220, 240])).verdict == "holds"


def test_a_range_is_of_each_models_own_mean():
    qwen = runs("main", "cascade", [1, 1], jain_class=0.9)
    llama = [
        row | {"jain_class": jain}
        for row, jain in zip(runs("main", "cascade", [1, 1], model=LLAMA), (0.84, 1), strict=True)
    ]
    assert judged("cascade_fair", qwen, llama).ours.mean == pytest.approx((0.08, 0.1))


@pytest.mark.parametrize(
    ("claim", "ours", "matched"),
    [("goodput_mean", 1.7, 2.5), ("violations_relative", 5 / 6, 5 / 6), ("violations_points", 50, 50)],
)
def test_the_papers_means_are_set_against_all_traces(claim, ours, matched):
    recorded = pair("paper_traces", [240]) + pair("paper_traces", [100], trace="coder")
    result = judged(claim, pair("main", [240]), recorded, pair("main", [250], point="matched"))
    assert (result.ours.mean[0], result.beside[1].mean[0]) == pytest.approx((ours, matched))
    assert result.verdict == "untestable"


@pytest.mark.parametrize(
    ("changed", "elsewhere"),
    [
        (pair("sensitivity", [100, 100], variant="hardware.calibration", setting="default"), "fails"),
        (runs("sensitivity", "cascade", [150, 150], variant="policy.guardband", value=1), "partly"),
        (pair("sensitivity", [230, 230], variant="engine.async_scheduling", setting="true"), None),
        (
            pair("sensitivity", [100, 100], variant="engine.token_budget", value=256),
            None,
        ),  # the paper fixes it
        (pair("sensitivity", [100], variant="memory.dram_gb", value=1, shrunk=True), None),
    ],
)
def test_a_verdict_that_changes_with_an_assumption_depends_on_it(changed, elsewhere):
    result = judged("goodput_max", pair("main", [240, 240]), changed)
    assert (result.at_defaults, result.verdict) == ("holds", "depends" if elsewhere else "holds")
    assert result.elsewhere == ({elsewhere: [changed[0]["variant"]]} if elsewhere else {})


def test_an_assumption_is_not_blamed_for_what_its_one_seed_does_anyway():
    changed = pair("sensitivity", [320], variant="memory.dram_gb", value=1)
    assert judged("goodput_max", pair("main", [320, 160]), changed).elsewhere == {}


def written(monkeypatch, *parts):
    """Score two claims, and return the run and claims.json by id."""
    monkeypatch.setattr(scored, "CLAIMS", [BY_ID["goodput_max"], BY_ID["fewer_cascade_violations"]])
    run = folder(*parts)
    paper = scored.score_cascade(run)
    write_scores([paper, Scored("laar", "LAAR", "", "", False, paper.scores[:1])], run, Path())
    return run, {each["id"]: each for each in json.loads(Path("claims.json").read_text())[:2]}


def test_a_verdict_that_needs_our_demotion_rule_says_so(monkeypatch):
    fewer = runs("instances", "cascade", [1], 0.11, value=2) + runs(
        "instances", "cascade_literal", [1], 0.95, value=2
    )
    _, claims = written(monkeypatch, pair("main", [240]), runs("main", "cascade_literal", [230]), fewer)
    needy = claims["fewer_cascade_violations"]
    assert (needy["ours"], needy["verdict"], needy["needs_our_rules"]) == (0.11, "holds", True)
    assert (needy["cascade_literal"]["ours"], needy["cascade_literal"]["verdict"]) == (0.95, "fails")
    assert "| 0.11 | holds | 0.95 | fails | paper | It needs our additions" in Path("claims.md").read_text()
    assert not claims["goodput_max"]["needs_our_rules"]


@pytest.mark.parametrize(("printed", "needs"), [(150, True), (300, False)])
def test_so_does_one_whose_effect_is_mostly_ours(monkeypatch, printed, needs):
    claim = written(monkeypatch, pair("main", [320]), runs("main", "cascade_literal", [printed]))[1][
        "goodput_max"
    ]
    assert (claim["verdict"], claim["cascade_literal"]["verdict"]) == ("partly", "partly")
    assert claim["needs_our_rules"] == needs


def test_a_claim_on_a_shrunk_run_is_not_run_and_released_programs_can_read_that(monkeypatch):
    _, claims = written(
        monkeypatch, pair("main", [240]), runs("instances", "cascade", [1], value=2, shrunk=True)
    )
    released = json.loads((Path(__file__).parents[3] / "formats/v1/claims.json").read_text())[0]
    assert all(list(claim)[: len(released)] == list(released) for claim in claims.values())
    outcomes = [(claim["ours"], claim["verdict"], claim["not_run"]) for claim in claims.values()]
    assert outcomes == [(2.4, "holds", False), (None, "untestable", True)]
    cascade, _, laar = Path("claims.md").read_text().partition("## LAAR")
    assert "**not run** (1)" in cascade
    assert "**holds** (1)" in cascade
    assert "**holds** (1)" in laar


def test_the_report_opens_with_five_sentences_from_the_results(monkeypatch):
    overloaded = pair("main", [250] * 2, point="matched") + runs(
        "main", "cascade_literal", [1], 0.87, point="matched"
    )
    run, _ = written(monkeypatch, pair("main", [210, 230]), overloaded)
    qps = {"policy": ["fcfs", "edf", "cascade"], "qps": [30, 50, 45]}
    labels = {"experiment": "capacity", "model": QWEN, "trace": "mixed", "rule": "overall"}
    pd.DataFrame(qps | labels).to_csv("capacity.csv", index=False)
    expected = [
        "is 2.20 ± 1.27× on Qwen-2.5-72B (means over 2 seeds",
        "FCFS misses 60.0% of SLOs and Cascade 10.0%.",
        "Cascade misses 10.0% and Algorithm 1 as printed, without our demotion rule, misses 87.0%.",
        "1.50× FCFS's and 0.90× the best other policy's",
        "2 claims as 1 holding and 1 untestable",
    ]
    for sentence, part in zip(opening(run, pd.read_csv("claims.csv")), expected, strict=True):
        assert part in sentence


def test_a_panel_is_drawn_where_something_misses_and_compares_like_means():
    idle = runs("main", "fcfs", [1, 1], 0.001, model=LLAMA)
    means = main_means(folder(pair("main", [300, 100]), runs("main", "sjf", [300]), idle))
    assert Settings(means).drawn == [("paper", QWEN)]
    assert "Llama-3-70B at the paper's point" in Settings(means).note
    assert comparable(means, ["model"]).goodput_ratio.tolist() == [1, 2, 1]


def test_names_stay_text_in_tables():
    rows = pd.DataFrame({"model_id": ["a|b <i> 5% & $x_1$"], "tokens": [12345.6]})
    assert markdown_table(rows).splitlines()[2] == r"| a\|b \<i> 5% & \$x_1\$ | 12,346 |"
    assert r"a\textbar{}b \textless{}i\textgreater{} 5\% \& \$x\_1\$ & 12,346 \\" in latex_table(rows, "")
