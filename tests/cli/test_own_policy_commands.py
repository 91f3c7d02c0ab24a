"""Policy files through the commands: parameters, sweeps, comparisons, and what becomes of a refused request."""

import json
from pathlib import Path

import pandas as pd
import pytest

import cascade
from cascade.cli.main import main
from cascade.errors import InputError

LINEAR = ["hardware=linear", "cluster.instances=1", "slo.ttft_s=100", "slo.tpot_s=100"]
TRACE = "time_s,input_tokens,output_tokens,session_id\n0,100,2,a\n10,300,2,a\n20,100,2,a\n30,500,2,b\n"
SMALL = [*LINEAR, "trace.path=trace.csv", "trace.history=included"]
SOURCE = """
class Params:
    most_tokens = 200
def admit(request, budget_s):
    return request.input_tokens <= Params.most_tokens
def spare():
    pass
"""


@pytest.fixture(scope="module")
def short(tmp_path_factory):
    """In one place, so that it is compiled once for each value."""
    path = tmp_path_factory.mktemp("policies") / "short.py"
    path.write_text(SOURCE)
    return path


@pytest.fixture(autouse=True)
def trace_file():
    Path("trace.csv").write_text(TRACE)


def test_a_refusal_is_a_miss_and_explain_names_the_rule(short, capsys):
    assert main(["simulate", *SMALL, f"policy.path={short}", "out=run"]) == 0
    requests, summary = (
        pd.read_parquet("run/requests.parquet"),
        json.loads(Path("run/summary.json").read_text()),
    )
    assert requests.status.tolist() == ["completed", "rejected"] * 2
    assert requests.met_slo.tolist() == [True, False] * 2
    assert (summary["rejected"], summary["violation_rate"], requests.cause[1]) == (2, 0.5, "rejected")
    assert main(["explain", "run=run", "request=1"]) == 0
    assert "the admit() of short refused it" in capsys.readouterr().out
    assert main(["explain", "run=run", "request=2", "window_s=[0,40]"]) == 0

    # Its session goes on, and so does a closed loop.
    loop = [*SMALL, f"policy.path={short}", "load.concurrency=1", "load.turns=after_reply"]
    result = cascade.simulate(*loop)
    assert (result.requests.status.tolist(), result.summary["violation_rate"]) == (
        requests.status.tolist(),
        0.5,
    )
    assert result.requests.arrival_s[3] == pytest.approx(
        result.requests.arrival_s[2] + result.requests.e2e_s[2]
    )
    assert cascade.simulate(*loop, "load.duration_s=500").summary["violation_rate"] == pytest.approx(
        0.5, abs=0.05
    )
    with pytest.raises(InputError, match=r"every request is rejected .*admit\(\), so no time passes"):
        cascade.simulate(
            *LINEAR, "trace=synthetic", "trace.input_tokens=300", *loop[-3:-1], "load.duration_s=5"
        )


def test_parameters_are_set_and_swept(short):
    keys = [*SMALL, f"policy.path={short}", "policy.params.most_tokens=200,400", "sweep.workers=1"]
    assert main(["simulate", "--multirun", *keys, "out=grid"]) == 0
    table = pd.read_csv("grid/sweep.csv")
    assert table[["policy.params.most_tokens", "rejected"]].to_numpy().tolist() == [[200, 2], [400, 1]]
    assert main(["explain", "run=grid/1"]) == 0  # which runs it again with the stored value


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (
            ["policy=vtc", "policy.params.cost=1"],
            "policy.params.cost is not among its parameters: input_cost",
        ),
        (["policy=fcfs", "policy.params.cost=1"], "fcfs has no policy.path"),
    ],
)
def test_a_wrong_parameter_stops_the_command(keys, message, capsys):
    assert main(["simulate", *SMALL, *keys]) == 2
    assert message in capsys.readouterr().err


def test_parameters_in_a_comparison_need_their_policy_named(capsys):
    keys = ["compare", *SMALL, "policies=[fcfs,vtc]", "policy.params.output_cost=4", "out=out"]
    assert main(keys) == 2
    assert "with policy=NAME or policy.path=FILE" in capsys.readouterr().err
    assert main([*keys, "policy=vtc"]) == 0
    assert pd.read_csv("out/compare.csv").policy.tolist() == ["fcfs", "vtc"]


def test_several_files_are_compared_and_each_is_described(short, capsys):
    Path("odd (1).py").write_text(SOURCE.replace("<=", "!=").replace("200", "500"))
    keys = [f"policies=[fcfs,'odd (1).py',{short}]", f"policy.path={short}", "policy.params.most_tokens=50"]
    assert main(["compare", *SMALL, *keys, "out=out"]) == 0
    table = pd.read_csv("out/compare.csv")
    assert table.set_index("policy").violation_pct.to_dict() == {"fcfs": 0, "odd (1)": 25, "short": 100}
    said = capsys.readouterr().err
    assert said.count("short.py gives admit, with most_tokens=50. Nothing calls spare().") == 1
    assert "odd (1).py gives admit, with most_tokens=500." in said


def test_a_mistake_in_any_compared_file_is_found_before_the_first_run(short, capsys):
    Path("broken.py").write_text("def order(request):\n    return request.length\n")
    Path("short.py").write_text(SOURCE)
    for files, message in {
        "broken.py": "broken.py, line 2",
        f"short.py,{short}": "both be called short",
    }.items():
        assert main(["compare", *SMALL, f"policies=[fcfs,{files}]", "out=out"]) == 2
        assert message in capsys.readouterr().err
    assert not Path("out/fcfs").exists()


def test_a_router_that_replaces_the_files_route_is_pointed_out(caplog):
    Path("mine.py").write_text("def route(request, instance):\n    return instance.number\n")
    requests = cascade.simulate(
        *SMALL, "policy.path=mine.py", "cluster.router=round_robin", "cluster.instances=2"
    ).requests
    assert requests.instance.tolist() == [0, 1, 0, 1]
    assert "cluster.router=round_robin replaces the route() of mine." in caplog.text
