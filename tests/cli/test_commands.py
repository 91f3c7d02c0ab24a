"""The commands and the Python interface, as users call them."""

import json
from pathlib import Path

import pandas as pd
import pytest

import cascade
from cascade.cli.main import main
from cascade.config.compose import CONF
from cascade.resolve import resolve, to_config

LINEAR = ["hardware=linear", "hardware.base_ms=10", "hardware.per_token_ms=0.1", "cluster.instances=1"]
SMALL = ["trace=reasoning", "trace.fraction=0.02", *LINEAR]
HEADER = "arrived_at,num_prefill_tokens,num_decode_tokens\n"


def read_json(path):
    return json.loads(Path(path).read_text())


@pytest.fixture
def trace_file(tmp_path):
    path = tmp_path / "my trace (1), it's ${new}.csv"
    path.write_text(HEADER + "0,600,3\n5,100,1\n6,200000,1\n")
    return path


def test_simulate_writes_the_three_files(trace_file, capsys):
    assert main(["simulate", f"trace.path={trace_file}", *LINEAR, "out=my out"]) == 0
    requests, summary = pd.read_parquet("my out/requests.parquet"), read_json("my out/summary.json")
    assert requests.ttft_s[:2].tolist() == pytest.approx([0.0612 + 0.0188, 0.02])
    assert requests.tpot_s[0] == pytest.approx(0.0101)
    assert requests.status.tolist() == ["completed", "completed", "rejected"]
    assert requests.met_slo.tolist() == [True, True, False]
    assert (summary["violation_rate"], summary["synthetic"], summary["format_version"]) == (1 / 3, False, 1)
    manifest = read_json("my out/manifest.json")
    assert manifest["config"]["hardware"]["base_ms"] == 10
    assert list(manifest["trace"]["checksums"]) == [trace_file.name]
    assert "violation_rate" in capsys.readouterr().out


def test_equal_inputs_give_equal_files_and_the_stand_in_says_so(capsys):
    for out, seed in (("a", 1), ("b", 1), ("c", 2)):
        assert main(["simulate", *SMALL, f"seed={seed}", f"out={out}"]) == 0
    for name in ("requests.parquet", "summary.json"):
        assert Path("a", name).read_bytes() == Path("b", name).read_bytes() != Path("c", name).read_bytes()
    assert read_json("a/summary.json")["synthetic"] is True
    assert "synthetic stand-in" in capsys.readouterr().out


def test_python_takes_overrides_or_keywords_and_writes_only_when_asked(trace_file):
    by_string = cascade.simulate(f"trace.path={trace_file}", *LINEAR)
    assert not Path("results").exists()
    by_keyword = cascade.simulate(*LINEAR[:3], trace={"path": trace_file}, cluster={"instances": 1}, out="x")
    assert by_keyword.summary == by_string.summary == read_json("x/summary.json")
    pd.testing.assert_frame_equal(by_keyword.requests, pd.read_parquet("x/requests.parquet"))
    with pytest.raises(cascade.InputError, match="unknown policy"):
        cascade.simulate(policy="lifo")


def test_compare_changes_only_the_named_policy(capsys):
    assert main(["compare", *SMALL, "policies=[fcfs,cascade]", "policy.reserved_share=0.2", "out=c"]) == 0
    shares = [
        read_json(f"c/{name}/manifest.json")["config"]["policy"]["reserved_share"]
        for name in ("fcfs", "cascade")
    ]
    assert shares == [0, 0.2]
    assert ["fcfs", "cascade"] in [line.split() for line in capsys.readouterr().out.splitlines()]
    assert Path("c/compare.png").read_bytes().startswith(b"\x89PNG")
    assert pd.read_csv("c/compare.csv").source.str.contains("synthetic").all()


def test_trace_prints_a_row_of_table_ii(trace_file, capsys):
    assert main(["trace", f"trace.path={trace_file}"]) == 0
    rows = dict(line.split() for line in capsys.readouterr().out.splitlines()[1:])
    assert (rows["requests"], rows["input_p50"], rows["ideal_hit"]) == ("3", "600", "0")


def test_a_models_config_json_runs_on_another_gpu(trace_file):
    shape = {
        "num_hidden_layers": 32,
        "hidden_size": 4096,
        "intermediate_size": 14336,
        "num_attention_heads": 32,
    }
    shape |= {"num_key_value_heads": 8, "vocab_size": 128256, "max_position_embeddings": 8192}
    Path("small.json").write_text(json.dumps(shape))
    result = cascade.simulate("model.config=small.json", "hardware=h100", trace={"path": trace_file})
    assert (result.summary["model"], result.summary["completed"]) == ("small", 2)
    assert "H100" in result.summary["source"]
    assert 0.003 < result.requests.ttft_s[0] < 0.05


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["simulat"], "unknown command 'simulat'"),
        (["simulate", "cluster.instance=3"], "did you mean 'cluster.instances'"),
        (["simulate", "instances=3"], "did you mean 'cluster.instances'"),
        (["simulate", "policy=cascad"], "did you mean 'cascade'"),
        (["simulate", "fcfs"], "expected KEY=VALUE"),
        (["simulate", "cluster.instances=0"], "cluster.instances: Expected `int` >= 1"),
        (["simulate", "cluster.instances=two"], "cluster.instances: Expected `int`"),
        (["simulate", "cluster.router=lottery"], "cluster.router"),
        (["simulate", "load.speedup=nan"], "load.speedup"),
        (["simulate", "memory.dram_gb=-1"], "memory.dram_gb"),
        (["simulate", "seed=1,2"], "seed=1,2"),
        (["simulate", "trace.path=absent.csv"], "absent.csv: No such file"),
        (["simulate", "trace.path=bad.csv"], "bad.csv:3: "),
        (["simulate", "trace=mooncake"], "cascade fetch"),
        (["simulate", "trace=coder", "out=bad.csv/x"], "bad.csv"),
        (["simulate", "trace=coder", "model=llama3_405b", "hardware=a100"], "model.tensor_parallel"),
        (["simulate", *SMALL, "hardware.base_ms=0", "hardware.per_token_ms=0"], "must take some time"),
        (["simulate", "hardware.base_ms=5"], "hardware=linear"),
        (["compare", "policies=[fcfs,lifo]"], "unknown policy 'lifo'"),
        (["fetch", "datasets=[burst]"], "no public trace 'burst'"),
    ],
)
def test_bad_input_names_its_cause(arguments, message, capsys):
    Path("bad.csv").write_text(HEADER + "0,10,1\n1,-5,1\n")
    assert main(arguments) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("group", ["model", "hardware", "trace", "policy"])
def test_every_config_composes(group):
    for name in {file.stem for file in (CONF / group).glob("*.yaml")} - {"base"}:
        assert getattr(to_config(resolve("config", [f"{group}={name}"])), group).name == name


def test_help_lists_the_keys(capsys):
    assert main(["simulate", "--help"]) == 0
    assert "engine.token_budget=512" in capsys.readouterr().out
