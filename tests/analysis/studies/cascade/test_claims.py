import math

import pandas as pd
import pytest

from analysis.pipeline.run_folder import relative_goodput
from analysis.report.markup import latex_table, markdown_table
from analysis.report.scoring import Expected, about, at_least, at_most, score, verdict
from analysis.studies.cascade.claims.catalogue import CLAIMS
from analysis.studies.cascade.claims.evidence import Evidence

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


def evidence(fcfs, cascade):
    """Two models' (goodput, violation rate) under each policy."""
    rows = [
        {"point": "paper", "trace": "mixed", "model": model, "policy": policy, "requests": 1000}
        | {"goodput_tok_s": goodput, "violation_rate": missed}
        for policy, runs in (("fcfs", fcfs), ("cascade", cascade))
        for model, (goodput, missed) in zip(("qwen25_72b", "llama3_70b"), runs, strict=True)
    ]
    return Evidence(None, relative_goodput(pd.DataFrame(rows), ["model"]), math.nan)


GAIN = evidence(fcfs=[(100, 0.6), (200, 0.2)], cascade=[(240, 0.1), (200, 0.1)])


@pytest.mark.parametrize(
    ("claim", "ours"),
    [("goodput_max", 2.4), ("goodput_mean", 1.7), ("violations_relative", 0.75), ("violations_points", 30)],
)
def test_the_headline_is_scored_in_each_of_its_readings(claim, ours):
    assert score(BY_ID[claim], GAIN, []).ours == pytest.approx((ours, ours))


def test_a_verdict_that_changes_with_an_assumption_depends_on_it():
    tie = evidence(fcfs=[(240, 0.1), (200, 0.1)], cascade=[(240, 0.1), (200, 0.1)])
    assert score(BY_ID["goodput_max"], GAIN, [("memory.dram_gb", GAIN)]).verdict == "holds"
    result = score(BY_ID["goodput_max"], GAIN, [("memory.dram_gb", GAIN), ("memory.nvme_gb_s", tie)])
    assert result[2:] == ("depends", "holds at our defaults; fails at another memory.nvme_gb_s")


def test_names_stay_text_in_tables():
    rows = pd.DataFrame({"model_id": ["a|b <i> 5% & $x_1$"], "tokens": [12345.6]})
    assert markdown_table(rows).splitlines()[2] == r"| a\|b \<i> 5% & \$x_1\$ | 12,346 |"
    assert r"a\textbar{}b \textless{}i\textgreater{} 5\% \& \$x\_1\$ & 12,346 \\" in latex_table(rows, "")
