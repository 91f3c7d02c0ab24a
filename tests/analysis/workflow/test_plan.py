"""What an override, or an edit, makes the pipeline do again."""

import os
import shutil
import subprocess
import sys
from collections import Counter
from functools import cache
from pathlib import Path

import pandas as pd
import pytest

import cascade
from analysis.pipeline.jobs.sweeps import Sweep
from analysis.pipeline.outputs import FIGURES, FLEET_FIGURES, PUBLIC_TRACES_FIGURE
from analysis.pipeline.run_folder import where
from analysis.workflow.pipeline import Pipeline
from analysis.workflow.stages import STAGES
from cascade.config.compose import CONF

SOURCE = Path(cascade.__file__).parent.parent


def needed(pipeline, target):
    jobs, pending = {}, [target]
    while pending:
        if (output := pending.pop()) not in jobs:
            jobs[output] = pipeline.jobs[output]
            pending += jobs[output].inputs()
    return jobs


@cache
def planned(overrides="", run="default"):
    """The jobs that `all` needs."""
    pipeline = Pipeline({"run": run, "hydra": f"experiment=smoke {overrides}"})
    return needed(pipeline, str(pipeline.folder / "metrics.csv"))


def new_stages(overrides):
    return {Path(output).parent.name for output in planned(overrides, "x").keys() - planned().keys()} - {"x"}


def test_a_new_name_alone_shares_everything():
    assert new_stages("") == set()


def test_a_policy_override_reruns_only_that_policy():
    assert new_stages("policy.overtake=false") == {"sweeps", "capacities"}
    jobs = planned("policy.overtake=false", "x")
    new = [job for output, job in jobs.items() if output not in planned() and isinstance(job, Sweep)]
    assert {run.scenario.config.policy.name for job in new for run in job.runs.values()} == {"cascade"}


def test_a_users_policy_joins_the_study_and_an_edit_reruns_only_it():
    def simulated(source):
        Path("mine.py").write_text(source)
        jobs = planned.__wrapped__("policy.path=mine.py")
        return {
            (run.scenario.config.policy.name, output)
            for output, job in jobs.items()
            if isinstance(job, Sweep)
            for run in job.runs.values()
        }

    before, after = (simulated(f"def order(request):\n    return {key}") for key in (1, 2))
    assert {name for name, _ in before} >= {"mine", "cascade", "fcfs"}
    assert {name for name, _ in after - before} == {"mine"}


def test_other_overrides_rerun_from_the_stage_that_they_touch():
    simulations = {"points", "sweeps", "capacities", "characteristics"}
    assert new_stages("memory.nvme_gb_s=7") == simulations
    assert new_stages("engine.max_seqs=64") == simulations | {"estimators"}


# Prints each job's kind and each stage, with what Snakemake compares to see if it must run again.
KEYS = """
from analysis.workflow.pipeline import Pipeline
from analysis.workflow.stages import STAGES, stage_code
pipeline = Pipeline({"hydra": "experiment=smoke retries.measurements=."})
for output, job in pipeline.jobs.items():
    print(getattr(job, "name", type(job).__name__), pipeline.job_file(output))
for stage in STAGES.keys() - {"job"}:
    print(stage, stage_code(stage))
"""
PREPARING = {"MakeTrace", "SampleKernels", "FitStepTime"}
SIMULATING = {"FitEstimator", "MatchLoad", "Sweep", "FindCapacity", "CompareCapacities", "Characterize"}
COLLECTING = {"Collect", "CollectComparisons"}


@cache
def keys(source=SOURCE):
    environment = os.environ | {"PYTHONPATH": str(source)}
    lines = subprocess.check_output([sys.executable, "-c", KEYS], env=environment, text=True).splitlines()
    return {tuple(line.split()) for line in lines}


def edit(*files):
    """The kinds of job, and the stages, that an edit to these files reruns; and those that it does not."""
    shutil.copytree(SOURCE, "src")
    shutil.copytree(CONF, "conf")
    for name in files:
        Path("src", name).write_text(Path("src", name).read_text() + "# edited\n")
    edited = keys(Path("src").absolute())
    return {name for name, _ in keys() - edited}, {name for name, _ in keys() & edited}


def test_an_edit_to_the_schema_reruns_every_job_but_the_live_measurements():
    _, kept = edit("cascade/config/schema.py")
    live = {"ProfileEngine", "PlanTrials", "RunTrial", "MeasureModel", "RecordRetries"}
    live |= {"PlanTimedRuns", "RecordTimedRuns"}
    assert kept - STAGES.keys() == live


@pytest.mark.parametrize("file", ["cascade/policy/order.py", "cascade/sim/engine.py"])
def test_an_edit_to_the_engine_reruns_every_simulation_and_nothing_before(file):
    rerun, kept = edit(file)
    assert rerun - kept >= SIMULATING | COLLECTING | {"CompileEngine", "ReplayRetries", "validation"}
    assert kept - rerun >= PREPARING


def test_an_edit_to_a_figure_or_the_template_reruns_only_its_stages():
    rerun, _ = edit("analysis/studies/cascade/figures/motivation.py", "analysis/report/report.html.jinja")
    assert rerun == {"fig04_restore_by_tier", "fig05_blocking_and_budget", "fig07_estimator", "report"}


@cache
def cells(overrides):
    job = Pipeline({"hydra": overrides}).jobs["results/default/metrics.csv"]
    return pd.DataFrame(cell.columns() for cell in job.cells)


def test_the_default_run_has_the_papers_matrix_on_five_seeds():
    rows = cells("")
    assert len(where(rows, experiment="main")) == 3 * (10 + 1) * 7 * 5
    assert len(where(rows, experiment="paper_traces")) == 3 * 10 * 3 * 5
    assert not rows.shrunk.any()
    scored = where(
        rows, experiment=["main", "paper_traces", "load_curve", "instances", "load"], point="paper"
    )
    scored = pd.concat([scored, where(rows, experiment="sensitivity", point="paper", model="qwen25_72b")])
    assert set(scored.groupby(["experiment", "model", "trace", "policy", "variant", "setting"]).size()) == {5}
    settings = scored[~scored.variant.str.startswith("policy.")].groupby(["experiment", "variant", "setting"])
    assert all({"fcfs", "cascade", "cascade_literal"} <= set(each.policy) for _, each in settings)
    assert {"default", "true"} <= set(where(rows, experiment="sensitivity").setting)


def test_each_seed_has_a_matched_point_of_its_own():
    jobs = planned().values()
    runs = [run for job in jobs if isinstance(job, Sweep) for run in job.runs.values() if run.points]
    for run in runs:
        assert {each.config.seed for each in planned()[run.points].scenarios} == {run.scenario.config.seed}
    assert {run.scenario.config.seed for run in runs} == {0, 1}


def test_the_headline_of_a_quick_run_is_the_full_runs_own_simulations():
    quick = cells("experiment=quick")
    headline = where(cells(""), experiment="main", point="paper")
    assert {Path(folder).name for folder in quick.folder[~quick.shrunk]} == {
        Path(folder).name for folder in headline.folder
    }
    assert len(where(quick, experiment="main", shrunk=False)) == len(headline) == 3 * 7 * 5


def test_one_figure_needs_only_its_own_simulations():
    pipeline = Pipeline({})
    jobs = needed(pipeline, "paper_figures/goodput_against_load.png")
    kinds = Counter(type(job).__name__ for job in jobs.values())
    assert (kinds["Draw"], kinds["MatchLoad"], kinds["FindCapacity"], kinds["MakeTrace"]) == (1, 0, 0, 5)
    assert {Path(output).name.split("-")[0] for output in jobs if "sweeps" in output} == {
        "load_curve",
        "main",
    }


def test_every_named_figure_has_a_drawing():
    from analysis.studies.cascade.figures.catalogue import drawings

    assert set(drawings()) == {*FIGURES, *FLEET_FIGURES, PUBLIC_TRACES_FIGURE}


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"hydra": "memory.nvme_gbs=3"}, "did you mean 'memory.nvme_gb_s'"),
        ({"hydra": "experiment.traces=[codr]"}, "did you mean 'coder'"),
        ({"hydra": "experiment.models=[qwen]"}, "unknown model 'qwen'"),
        ({"hydra": "experiment.sensitivity.memory.nvme_gb_s=[0]"}, "memory.nvme_gb_s"),
        ({"hydra": "trace=azure"}, "cascade fetch"),
        ({"hydra": "load.concurrency=8"}, "under load.concurrency"),
        ({"hydra": "trace=synthetic"}, "set load.rate_rps"),
        ({"hydra": "trace=agentic"}, "set load.rate_rps"),
        ({"hydra": "trace.input_tokens=5"}, "needs trace=synthetic"),
        ({"run": "../x"}, "run=../x"),
        ({"hydr": "seed=1"}, "not 'hydr'"),
    ],
)
def test_a_mistake_fails_before_any_work(config, message):
    with pytest.raises(cascade.InputError, match=message):
        Pipeline(config)
