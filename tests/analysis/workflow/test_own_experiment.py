"""A user's experiment: one YAML file, outside the checkout."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import cascade
from analysis.pipeline.jobs.sweeps import MatchLoad, Sweep
from analysis.pipeline.store import Store
from analysis.pipeline.tracking.database import EXPERIMENT, tracking_uri
from analysis.workflow.experiment_files import own_files
from analysis.workflow.pipeline import Pipeline
from analysis.workflow.study import Study
from cascade.cli.main import main
from support.jobs import build
from support.runs import ROOT

SWEEP = """
title: Shortest <first>
seeds: 2
grid:
  hardware: linear
  trace: reasoning
  trace.fraction: 0.01
  cluster.instances: 1
  policy: [fcfs, shortest.py]
  load.speedup: [1, 4]
  engine: {max_seqs: [128]}
  memory.dram_gb: [0, 100]
figures:
  missed: {kind: line, x: load.speedup, y: violation_rate, column: memory.dram_gb}
"""
POLICY = "def order(request):\n    return request.deadline_s - request.latest_start_s\n"


def write(text, name="mine"):
    Path("conf/experiments").mkdir(parents=True, exist_ok=True)
    Path(f"conf/experiments/{name}.yaml").write_text(text)


def planned(text, overrides=""):
    Path("mine.yaml").write_text(text)
    pipeline = Pipeline({"run": "x", "hydra": f"experiment=smoke experiment.files=[mine.yaml] {overrides}"})
    cells = pipeline.jobs["results/x/experiments/mine/metrics.csv"].cells
    return pipeline, [pipeline.jobs[cell.outputs()[0]].runs[Path(cell.folder).name] for cell in cells]


@pytest.mark.slow
def test_a_yaml_file_and_a_policy_file_give_a_sweep_a_figure_mlflow_runs_and_a_section():
    from mlflow import MlflowClient

    assert main(["init", "."]) == 0
    write(SWEEP)
    Path("shortest.py").write_text(POLICY)
    command = [sys.executable, "-m", "snakemake", "--cores=2", "experiment_mine"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-4000:]

    rows = pd.read_csv("results/default/experiments/mine/metrics.csv")
    keys = ["policy", "load.speedup", "memory.dram_gb"]
    assert len(rows.drop_duplicates([*keys, "seed"])) == len(rows) == 16
    assert len(list(Path("results/_store/sweeps").glob("*/*/summary.json"))) == 16  # and none of the paper's
    rows = rows.set_index([*keys, "seed"]).sort_index()
    alone = cascade.simulate(
        *("hardware=linear", "trace=reasoning", "trace.fraction=0.01", "cluster.instances=1"),
        *("policy=fcfs", "load.speedup=4", "memory.dram_gb=0", "seed=1"),
    )
    assert rows.ttft_mean_s["fcfs", 4, 0, 1] == pytest.approx(alone.summary["ttft_mean_s"])

    drawn = pd.read_csv("paper_figures/missed.csv").set_index(keys).violation_rate.sort_index()
    assert drawn.tolist() == pytest.approx(rows.groupby(keys).violation_rate.mean().tolist())
    assert drawn.nunique() > 1
    assert sorted(path.name for path in Path("paper_figures").iterdir()) == [
        f"missed.{kind}" for kind in ("csv", "pdf", "png")
    ]
    section = Path("results/default/experiments/mine/section.html").read_text()
    assert re.search(r'Shortest &lt;first&gt;.*<figure id="missed">.*>shortest<', section, re.DOTALL)

    client = MlflowClient(tracking_uri(Path("results")))
    query = "tags.experiment = 'mine' and tags.policy = 'shortest' and params.`load.speedup` = '4.0'"
    runs = client.search_runs([client.get_experiment_by_name(EXPERIMENT).experiment_id], query)
    ratios = rows.goodput_tok_s["shortest", 4] / rows.goodput_tok_s["fcfs", 4]
    assert sorted(run.data.metrics["goodput_ratio"] for run in runs) == pytest.approx(sorted(ratios))
    assert {file.path for file in client.list_artifacts(runs[0].info.run_id)} == {
        "manifest.json",
        "summary.json",
    }


def test_the_example_finds_the_files_beside_it():
    shutil.copytree(ROOT / "examples", "elsewhere")
    pipeline = Pipeline({"hydra": "experiment=smoke experiment.files=[elsewhere/head_start.yaml]"})
    cells = pipeline.jobs["results/default/experiments/head_start/metrics.csv"].cells
    assert len(cells) == 4 * 5 * 2 * 3
    assert "short_first" in {cell.labels["policy"] for cell in cells}
    assert len(pipeline.study.figures["head_start_tails"].rows.cells) == len(cells) / 2


def test_a_run_s_policy_keys_leave_a_grid_s_other_policies_alone():
    _, runs = planned("grid: {policy: [cascade, edf_demote]}", "policy.reserved_share=0.5")
    assert [run.scenario.config.policy.reserved_share == 0.5 for run in runs] == [True, False]


def test_a_matched_point_has_the_grid_s_fixed_keys_and_none_that_it_sweeps():
    pipeline, runs = planned("point: matched\ngrid: {memory.dram_gb: 7, memory.nvme_gb: [1, 2], policy: sjf}")
    (search,) = {run.points for run in runs}
    assert isinstance(pipeline.jobs[search], MatchLoad)
    config = pipeline.jobs[search].scenarios[0].config
    assert (config.memory.dram_gb, config.memory.nvme_gb, config.policy.name) == (7, 8000, "fcfs")


def test_a_grid_s_own_keys_win_over_the_common_ones():
    _, runs = planned("common: {memory: {dram_gb: 7, nvme_gb: 9}}\ngrid: [{}, {memory.dram_gb: [1, 2]}]")
    memories = [run.scenario.config.memory for run in runs]
    assert [(each.dram_gb, each.nvme_gb) for each in memories] == [(7, 9), (1, 9), (2, 9)]


def test_a_grid_runs_sessions_in_a_closed_loop_and_on_separate_prefillers():
    fixed = {"hardware": "linear", "trace": "agentic", "trace.requests": 300, "trace.input_scale": 0.01}
    fixed |= {"cluster.instances": 1, "load.duration_s": 200, "load.max_idle_s": 1}
    swept = {"load.concurrency": [2, 4], "cluster.prefill_instances": [0, 1]}
    pipeline, _ = planned(json.dumps({"grid": fixed | swept}))
    build(pipeline, "results/x/experiments/mine/section.html")

    rows = pd.read_csv("results/x/experiments/mine/metrics.csv").set_index(list(swept))
    keys = fixed | {"trace.fraction": 0.01, "load.concurrency": 4, "cluster.prefill_instances": 1}
    alone = cascade.simulate(*(f"{key}={value}" for key, value in keys.items())).summary
    assert rows.session_mean_s[4, 1] == pytest.approx(alone["session_mean_s"])
    assert rows.ttft_mean_s.nunique() == 4
    assert "<th>session_mean_s</th>" in Path("results/x/experiments/mine/section.html").read_text()


def test_a_wider_grid_simulates_only_what_is_new():
    pipeline, _ = planned("grid: {load.speedup: [1, 2]}")
    (job,) = (job for output, job in pipeline.jobs.items() if isinstance(job, Sweep) and "/mine-" in output)
    for name in job.runs:  # no trace or fit is there, so it could simulate neither
        Path("results/_store/sweeps/earlier", name).mkdir(parents=True)
        for file in ("manifest.json", "summary.json"):
            Path("results/_store/sweeps/earlier", name, file).write_text(name)
    job.run()
    assert [Path(job.output, name, "summary.json").read_text() for name in job.runs] == list(job.runs)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gird: {}", "did you mean 'grid'"),
        ("grid: {memory.nvme_gbs: [1]}", "did you mean 'memory.nvme_gb_s'"),
        ("grid: {out: [a, b]}", "unknown key 'out'"),
        ("grid: {policy: [absent.py]}", "cannot read policy.path"),
        ("grid: {policy: []}", "no simulation"),
        ("grid: {seed: -1}", "seed"),
        ("grid: [", "line 2"),
        ("grid: {point: matched, cluster.instances: [1, 2]}", "fewer_instances"),
        ("grid: {point: matched, load.concurrency: [8, 16]}", "under load.concurrency"),
        ("grid: {load.concurrency: 8, load_qps: [32]}", "under load.concurrency"),
        ("find: capacity\ngrid: {trace: agentic}", "set load.rate_rps"),
        (
            "grid: {model: llama3_405b, cluster: {prefill_instances: 1, prefill_tensor_parallel: 1}}",
            "weights",
        ),
        ("grid: {}\nfigures: {a: {kind: line, x: qps}}", "needs x and y"),
        ("grid: {}\nfigures: {seeds: {kind: bar, x: policy, y: qps}}", "has a figure seeds too"),
        ("grid: {}\nfigures: {a: {kind: bar, x: policy, y: qps, where: {policy: edf}}}", "keeps no row"),
        ("grid: {}\nfigures: {a: {file: absent.py}}", "absent.py"),
    ],
)
def test_a_mistake_names_its_file_before_any_work(text, message, small_study):
    Path("mine.yaml").write_text(text + "\n")
    with pytest.raises(cascade.InputError, match=f"mine.yaml: .*{message}"):
        small_study()


@pytest.fixture(scope="module")
def small_study():
    """Plans the user's files without the paper's experiments, but for the one whose figure a test collides with."""
    pipeline = Pipeline({"hydra": "experiment=smoke"})

    def plan():
        study = Study(Store(), pipeline.study.settings, pipeline.study.design, pipeline.values, Path("x"))
        study.figures["seeds"] = pipeline.study.figures["seeds"]
        study.add_own(own_files(["mine.yaml"]))
        study.finish(Path("x"))

    return plan


def test_a_file_may_not_take_the_name_of_one_of_the_papers():
    write("grid: {}", "load")
    with pytest.raises(cascade.InputError, match="rename it"):
        own_files([])
