"""`cascade simulate --multirun` and `cascade.sweep`."""

import json
import os
import signal
from functools import partial
from operator import call
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cascade
from cascade.cli.main import main
from cascade.config.grid import expand_grid
from cascade.sweeps import run
from cascade.sweeps.workers import Failure, Workers

SMALL = ["hardware=linear", "trace=synthetic", "trace.requests=30", "cluster.instances=1"]
IN_PROCESS = "sweep.workers=1"


@pytest.mark.parametrize(
    ("override", "values"),
    [
        ("a=1,x,null", [1, "x", None]),
        ("a=range(1,7,2)", [1, 3, 5]),
        ("a=range(0,0.3,0.1)", [0, 0.1, 0.2]),
        ("a=sort(choice(3,1))", [1, 3]),
        ("a='x,y',z", ["x,y", "z"]),
        ("+a={b:1},{b:2}", ["{b:1}", "{b:2}"]),
        ("policy=glob(fcfs*)", ["fcfs", "fcfs_prefetch"]),
        ("trace.path=~/a (1).csv,b.csv", ["~/a (1).csv", "b.csv"]),
    ],
)
def test_hydras_sweeps_give_their_values(override, values):
    assert [value for point in expand_grid([override]) for value in point.swept.values()] == values


def test_what_has_one_value_stays_as_typed():
    Path("a,b.csv").touch()
    overrides = ["trace.path=a,b.csv", "out=x,y", "a=[1,2]", "slo.ttft_s={a:1,b:2}", "b='1,2'", "~c"]
    assert expand_grid(overrides) == [(overrides, {})]


def test_a_grid_on_two_workers_gives_what_single_runs_give(capsys):
    grid = ["policy=fcfs,sjf", "load.concurrency=0,4", "trace.length_range=0.2"]
    assert main(["simulate", "-m", *SMALL, *grid, "sweep.workers=2", "out=grid"]) == 1
    table = pd.read_csv("grid/sweep.csv")
    assert list(table.columns[:4]) == ["run", "policy", "load.concurrency", "error"]
    assert table.policy.tolist() == ["fcfs", "fcfs", "sjf", "sjf"]
    assert table.error.str.contains("load.concurrency").tolist() == [True, False, True, False]
    single = cascade.simulate(*SMALL, "policy=sjf", "load.concurrency=4", grid[2]).summary
    assert json.loads(Path("grid/3/summary.json").read_text()) == single
    assert table.ttft_mean_s[3] == pytest.approx(single["ttft_mean_s"])
    assert main(["explain", "run=grid/3"]) == 0
    assert "Run 0 (policy=fcfs load.concurrency=0) failed" in capsys.readouterr().err


def test_python_sweeps_lists_and_writes_only_when_asked():
    table = cascade.sweep(*SMALL, IN_PROCESS, "seed=0,1", load={"rate_rps": np.array([1, 50])}, policy="edf")
    assert table[["seed", "load.rate_rps"]].to_numpy().tolist() == [[0, 1], [0, 50], [1, 1], [1, 50]]
    assert table.error.isna().all()
    assert (table.policy == "edf").all()
    assert table.ttft_mean_s[1] > table.ttft_mean_s[0]
    assert not list(Path().iterdir())


def test_a_dataframe_is_swept_too():
    frame = pd.DataFrame({"time_s": [0, 1, 2], "input_tokens": [9, 90, 900], "output_tokens": [2, 2, 2]})
    table = cascade.sweep(SMALL[0], IN_PROCESS, trace=frame, load={"speedup": range(1, 3)}, out="x")
    assert table.span_s.tolist() == [2, 1]
    assert main(["explain", "run=x/1"]) == 0


def test_a_run_that_fails_late_leaves_no_earlier_result_in_its_place():
    Path("a.csv").write_text("time_s,input_tokens,output_tokens\n0,5,5\n1,5,5\n")
    keys = [SMALL[0], IN_PROCESS, "out=x", "sweep.requests=false"]
    assert main(["simulate", "--multirun", *keys, "trace.path=a.csv,a.csv"]) == 0
    table = cascade.sweep(*keys, "trace.path=absent.csv,a.csv")
    assert "absent.csv: No such file" in table.error[0]
    assert (table.requests[1], table.requests.dtype) == (2, "Int64")
    assert sorted(Path("x").glob("*/summary.json")) == [Path("x/1/summary.json")]
    assert not list(Path("x").glob("*/requests.parquet"))


def test_each_fit_and_trace_is_made_once_before_the_runs(monkeypatch):
    made = []
    monkeypatch.setattr(run, "_fit", lambda config: made.append(config.engine.max_seqs) or ())
    monkeypatch.setattr(run, "_trace_notes", lambda config: made.append(f"seed {config.seed}") or ())
    monkeypatch.setattr(run, "_simulate", lambda _: made.append("run") or {})
    cascade.sweep(*SMALL, IN_PROCESS, "policy=fcfs,edf", "seed=0,1", "engine.max_seqs=8,9")
    assert made == [8, "seed 0", "seed 1", 9, *["run"] * 8]


def test_a_killed_worker_costs_only_its_task():
    tasks = [partial(signal.raise_signal, signal.SIGKILL), partial(divmod, 1, 0), os.getpid, os.getpid]
    with Workers(2) as workers:
        killed, failed, *others = workers.map(call, tasks)
    assert "its process died" in killed.reason
    assert failed == Failure("ZeroDivisionError: integer division or modulo by zero")
    assert all(isinstance(pid, int) and pid != os.getpid() for pid in others)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["simulate", "-m", "sed=1,2"], "did you mean 'seed'"),
        (["simulate", "-m", "seed=range(0)"], "no values"),
        (["simulate", "-m", "seed=range(1000)", "fit.seed=range(1000)"], "more than 100,000 runs"),
        (["simulate", "-m", "load.speedup=interval(1,2)"], "can be listed"),
        (["simulate", "-m", "seed=range(1,"], "cannot read seed=range(1,"),
        (["simulate", "-m", "sweep.workers=1,2"], "takes one value"),
        (["simulate", "-m", "sweep.name=x"], "needs sweep.mlflow=true"),
        (["plan", "-m", "seed=1,2"], "only `cascade simulate`"),
    ],
)
def test_bad_input_names_its_cause(arguments, message, capsys):
    assert main(arguments) == 2
    assert message in capsys.readouterr().err


def test_mlflow_finds_every_run_by_the_sweeps_tag():
    keys = [*SMALL, IN_PROCESS, "sweep.mlflow=true", "policy=fcfs,edf"]
    assert main(["simulate", "-m", *keys, "sweep.name=first", "load.concurrency=0,2"]) == 1
    table = cascade.sweep(*keys)

    from analysis.pipeline.tracking.database import EXPERIMENT, tracking_uri  # isort: skip
    from mlflow import MlflowClient

    client = MlflowClient(tracking_uri(Path("results")))
    experiment = client.get_experiment_by_name(EXPERIMENT).experiment_id
    first, second = (
        client.search_runs([experiment], f"tags.sweep = '{name}'") for name in ("first", table.attrs["sweep"])
    )
    assert sorted("error" in each.data.tags for each in first) == [False, False, True, True]
    means = {each.data.params["policy.name"]: each.data.metrics["ttft_mean_s"] for each in second}
    assert means == dict(zip(table.policy, table.ttft_mean_s, strict=True))


def test_a_grid_and_a_comparison_show_sessions_and_prefillers_in_the_runs_that_have_them(capsys):
    Path("turns.csv").write_text("session_id,time_s,input_tokens,output_tokens\na,0,900,9\na,0.001,2000,9")
    keys = ["hardware=linear", "trace.path=turns.csv", "cluster.instances=1"]
    grid = ["trace.sessions=false,true", "cluster.prefill_instances=0,1", IN_PROCESS, "out=grid"]
    assert main(["simulate", "--multirun", *keys, *grid]) == 0
    table, printed = pd.read_csv("grid/sweep.csv"), capsys.readouterr().out
    assert table.session_mean_s.notna().tolist() == [False, False, True, True]
    assert table["violations_by_cause.handoff"].notna().tolist() == [False, True] * 2
    assert "session_mean_s" in printed
    assert printed.count("1 turn was sent before the reply") == 2
    assert main(["compare", *keys, "cluster.prefill_instances=1", "policies=[cascade]", "out=c"]) == 0
    assert pd.read_csv("c/compare.csv").session_mean_s[0] == pytest.approx(table.session_mean_s[3])
