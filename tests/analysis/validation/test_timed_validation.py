"""The timed validation: its plan, what it resumes, and its scores of the committed runs."""

import json
import shutil
from pathlib import Path

import pytest

from analysis.validation.compare import read_runs as read_cpu_runs
from analysis.validation.compare import score as score_cpu_runs
from analysis.validation.design import Trial
from analysis.validation.timed.compare import LIMITS, read_runs, score
from analysis.validation.timed.figure import write_timed_validation
from analysis.validation.timed.plan import read_plan
from analysis.validation.timed.record import batches, lateness, missing, setting_digest
from analysis.workflow.pipeline import Pipeline
from cascade.errors import InputError
from cascade.files import write_json
from cascade.live.timed.step_log import StepTimes
from cascade.simulation import simulate

MEASUREMENTS = Path(__file__).parents[3] / "data/measurements/llama3_70b_timed"
POLICIES = {"fcfs", "edf", "sjf", "cascade", "cascade_plus"}


@pytest.fixture(scope="module")
def recorded():
    return read_runs(MEASUREMENTS)


@pytest.fixture(scope="module")
def scores(recorded):
    return score(*recorded)


def test_the_committed_runs_are_whole_and_labelled(recorded, scores):
    assert recorded[0].groupby(["experiment", "policy", "side"]).size().min() >= 500
    assert scores["synthetic"]
    assert "real vLLM with modelled step times; no evidence about kernels" in scores["source"]
    assert set(scores["live_violation_rate"]) == POLICIES
    assert (scores["failed_requests"], scores["compared_texts"]) == (0, 0)


def test_it_has_the_keys_of_the_other_validation(scores):
    assert set(scores) >= set(score_cpu_runs(*read_cpu_runs(MEASUREMENTS.with_name("smollm2_cpu"))))


def test_the_simulator_agrees_with_the_committed_runs(scores):
    """A change to the engine or to a policy that the recording no longer bears out needs a new recording."""
    # This one moves by more than the limit when a millisecond changes one of Dynamo's routes: see docs/validation.md.
    assert set(scores["missed"]) <= {"fleet_low.ttft_p90_error"}
    # Or a simulator that never missed an SLO would pass.
    assert scores["live_violation_rate"]["fcfs"] > 4 * LIMITS["violation_rate_error"]


@pytest.mark.parametrize("experiment", ["low", "high", "control_low", "control_high"])
def test_two_live_runs_agree_where_no_route_hangs_on_timing(scores, experiment):
    assert max(scores["noise_by_experiment"][experiment].values()) < 0.02


def test_a_recording_with_no_control_fleet_is_still_drawn(scores):
    copy = Path(shutil.copytree(MEASUREMENTS, "copy", ignore=shutil.ignore_patterns("control*")))
    plan = json.loads((copy / "plan.json").read_text())
    del plan["control_speedup"], plan["design"]["fleet"]["control_router"]
    write_json(copy / "plan.json", plan)
    write_timed_validation(copy, Path("out"), Path("captions.json"))
    errors = json.loads(Path("out/validation_timed.json").read_text())["errors_by_experiment"]
    assert errors == {
        name: each for name, each in scores["errors_by_experiment"].items() if "control" not in name
    }


@pytest.mark.parametrize(
    ("experiment", "policy", "column", "factor", "missed"),
    [
        ("low", "cascade_plus", "tpot_s", 1.04, {"tpot_error", "low.tpot_error"}),
        ("high", "sjf", "ttft_s", 0.89, {"high.ttft_p50_error", "high.ttft_p90_error"}),
        ("fleet_low", "fcfs", "tpot_s", 0.96, {"fleet_low.tpot_error"}),
        ("control_high", "fcfs", "tpot_s", 0.96, {"control_high.tpot_error"}),
    ],
)
def test_an_error_at_either_load_or_in_the_fleet_is_a_miss(
    recorded, experiment, policy, column, factor, missed
):
    requests, figures = recorded[0].copy(), ["ttft_s", "tpot_s", "met_slo"]
    live = requests[requests.side == "live"].set_index(["experiment", "policy", "request"])
    requests[figures] = requests.drop(columns=figures).join(live[figures], on=live.index.names)[figures]
    assert score(requests, {})["missed"] == []
    rows = (requests[["experiment", "policy", "side"]] == [experiment, policy, "simulated"]).all(axis=1)
    requests.loc[rows, column] *= factor
    assert set(score(requests, {})["missed"]) == missed


def test_a_stall_or_a_late_client_marks_its_run(recorded):
    copy = Path(shutil.copytree(MEASUREMENTS, "copy"))
    for name, key in (("low-edf", "stall_max_s"), ("high-sjf", "send_lag_max_s")):
        file = copy / "runs" / name / "summary.json"
        write_json(file, json.loads(file.read_text()) | {key: 1.0})
    assert set(read_runs(copy)[1]["disturbed"]) == {"low-edf", "high-sjf", *recorded[1]["disturbed"]}


def test_a_late_engine_lengthens_its_steps_only_if_the_device_ran_dry():
    queued = [StepTimes(0, 0, 1, 1.5), StepTimes(0, 1, 2, 2), StepTimes(9, 9, 11, 11)]
    assert lateness([queued, []]) == {"step_time_ratio": 1.0, "stall_max_s": 0.5}
    stalled = [StepTimes(0, 0, 1, 4), StepTimes(0, 1, 2, 4), StepTimes(4, 4, 6, 6)]
    assert lateness([stalled]) == {"step_time_ratio": 1.5, "stall_max_s": 3.0}


def planned(*keys):
    keys = ("hardware=linear", "trace.name=chatbot", "trace.requests=200", *keys)
    timed = Pipeline({"hydra": " ".join(f"validate_timed.{key}" for key in keys)}).timed_validation
    timed.jobs[timed.plan].run()
    return read_plan(timed.folder)


def test_the_slowdown_changes_nothing_but_the_unit_of_time():
    def simulated(slowdown):
        plan, trace = planned(f"slowdown={slowdown}")
        return simulate(*plan.setting(Trial("high", "cascade")), trace).requests

    plain, slowed = simulated(1), simulated(4)
    assert slowed.ttft_s.tolist() == pytest.approx((4 * plain.ttft_s).tolist())
    assert slowed.ttft_slo_s.tolist() == pytest.approx((4 * plain.ttft_slo_s).tolist())


def test_only_absent_and_outdated_runs_are_made_again():
    plan, folder = read_plan(MEASUREMENTS)[0], Path()
    for trial in plan.design.trials():
        if trial.name != "fleet_high-fcfs-repeat":
            write_json(
                folder / "runs" / trial.name / "summary.json", {"setting": setting_digest(plan, trial)}
            )
    plan.policies["cascade_plus"] = plan.policies["edf"]
    assert {each.name: [trial.name for trial in each.trials] for each in missing(plan, folder)} == {
        "cascade_plus": ["low-cascade_plus", "high-cascade_plus"],
        "fleet": ["fleet_high-fcfs-repeat"],
    }


def test_no_more_servers_run_at_once_than_allowed():
    deployments = read_plan(MEASUREMENTS)[0].design.deployments()
    sizes = [[each.instances for each in batch] for batch in batches(deployments, 5)]
    assert sizes == [[1, 1, 1, 1, 1], [1, 2, 2], [2]]
    with pytest.raises(InputError, match=r"at least fleet\.instances"):
        Pipeline({"hydra": "validate_timed.servers_at_once=1"})
