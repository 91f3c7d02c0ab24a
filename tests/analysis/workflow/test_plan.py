"""What an override, or an edit, makes the pipeline do again."""

import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

import cascade
from analysis.pipeline.jobs.sweeps import Sweep
from analysis.pipeline.outputs import FIGURES, PUBLIC_TRACES_FIGURE
from analysis.workflow.pipeline import Pipeline
from analysis.workflow.stages import STAGES
from cascade.config.compose import CONF

SOURCE = Path(cascade.__file__).parent.parent


@cache
def planned(overrides="", run="default"):
    """The jobs that `all` needs."""
    pipeline = Pipeline({"run": run, "hydra": f"experiment=smoke {overrides}"})
    jobs, pending = {}, [str(pipeline.folder / "metrics.csv")]
    while pending:
        if (output := pending.pop()) not in jobs:
            jobs[output] = pipeline.jobs[output]
            pending += jobs[output].inputs()
    return jobs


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
    print(type(job).__name__, pipeline.job_file(output))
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
    assert kept - STAGES.keys() == live


@pytest.mark.parametrize("file", ["cascade/policy/order.py", "cascade/sim/engine.py"])
def test_an_edit_to_the_engine_reruns_every_simulation_and_nothing_before(file):
    rerun, kept = edit(file)
    assert rerun - kept >= SIMULATING | COLLECTING | {"CompileEngine", "ReplayRetries", "validation"}
    assert kept - rerun >= PREPARING


def test_an_edit_to_a_figure_or_the_template_reruns_only_its_stages():
    rerun, _ = edit("analysis/studies/cascade/figures/goodput.py", "analysis/report/report.html.jinja")
    assert rerun == {"figures", "extended_figures", "report"}


def test_the_default_run_has_the_papers_matrix():
    pipeline = Pipeline({})
    main = [cell for cell in pipeline.jobs["results/default/metrics.csv"].cells if cell.experiment == "main"]
    assert len(main) == 3 * (10 + 1) * 7
    assert pipeline.figures == Path("paper_figures")


def test_every_named_figure_has_a_drawing():
    from analysis.studies.cascade.figures.catalogue import DRAWINGS

    assert set(DRAWINGS) == {*FIGURES, PUBLIC_TRACES_FIGURE}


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
        ({"hydra": "trace.input_tokens=5"}, "needs trace=synthetic"),
        ({"run": "../x"}, "run=../x"),
        ({"hydr": "seed=1"}, "not 'hydr'"),
    ],
)
def test_a_mistake_fails_before_any_work(config, message):
    with pytest.raises(cascade.InputError, match=message):
        Pipeline(config)
