"""Scoring the simulator against the committed live runs."""

import json
import shutil
from pathlib import Path

import pytest

from analysis.validation.compare import LIMITS, read_runs, score
from cascade.errors import InputError

MEASUREMENTS = Path(__file__).parents[3] / "data/measurements/smollm2_cpu"


@pytest.fixture(scope="module")
def recorded():
    return read_runs(MEASUREMENTS)


@pytest.fixture
def perfect(recorded):
    """The live runs, with every other side a copy of them."""
    requests = recorded[0].copy()
    figures = ["ttft_s", "tpot_s", "met_slo"]
    live = requests[requests.side == "live"].set_index(["experiment", "policy", "request"])
    requests[figures] = requests.drop(columns=figures).join(live[figures], on=live.index.names)[figures]
    return requests


def test_the_committed_runs_are_whole_and_labelled(recorded):
    requests, about = recorded
    assert requests.groupby(["experiment", "policy", "side"]).size().min() >= 200
    assert about["synthetic"]
    assert "substituted CPU kernels" in about["source"]
    assert set(score(*recorded)["live_violation_rate"]) == {"fcfs", "edf", "sjf", "cascade"}


def test_a_perfect_simulator_has_no_error(perfect):
    scores = score(perfect, {})
    assert not any(scores[key] for key in LIMITS if key.endswith(("_error", "_pairs")))


@pytest.mark.parametrize(
    ("run", "column", "change", "missed"),
    [
        (("low", "sjf", "simulated"), "ttft_s", lambda s: s * 1.11, {"ttft_p50_error", "ttft_p90_error"}),
        (("low", "edf", "simulated"), "tpot_s", lambda s: s * 0.94, {"tpot_error"}),
        (
            ("high", "fcfs", "simulated"),
            "met_slo",
            lambda _: True,
            {"violation_rate_error", "misranked_pairs"},
        ),
        (("high", "cascade", "live"), "met_slo", lambda _: False, {"cascade_violations_over_fcfs"}),
        (("throttled", "cascade", "live"), "text_digest", lambda s: s + "x", {"differing_texts"}),
        (("high", "fcfs", "repeat"), "status", lambda _: "failed", {"failed_requests"}),
    ],
)
def test_each_check_can_fail(perfect, run, column, change, missed):
    assert not missed & set(score(perfect, {})["missed"])
    rows = (perfect[["experiment", "policy", "side"]] == list(run)).all(axis=1)
    perfect.loc[rows, column] = change(perfect.loc[rows, column])
    assert missed <= set(score(perfect, {})["missed"])


def test_runs_of_another_plan_are_refused():
    plan_file = Path(shutil.copytree(MEASUREMENTS, "copy"), "plan.json")
    plan_file.write_text(json.dumps(json.loads(plan_file.read_text()) | {"capacity_speedup": 1.0}))
    with pytest.raises(InputError, match="another plan"):
        read_runs(Path("copy"))
