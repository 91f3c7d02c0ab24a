"""No command replaces a file that it did not write, and bad input ends in no traceback."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import cascade
from cascade.cli.main import main
from cascade.config import outputs
from cascade.config.compose import CONF
from cascade.errors import InputError
from cascade.files import read_json

TESTS = CONF.parent / "tests"
SMALL = ["hardware=linear", "hardware.base_ms=10", "hardware.per_token_ms=0.1", "cluster.instances=1"]
SMALL += ["trace.path=trace.csv", "slo.ttft_s=1", "slo.tpot_s=1"]
TTCA = ["ttca", f"attempts={TESTS / 'released/files/attempts.csv'}", "resamples=100"]
COMMANDS = {
    "simulate": ["simulate", *SMALL],
    "sweep": ["simulate", "-m", *SMALL, "seed=1,2", "sweep.workers=1"],
    "compare": ["compare", *SMALL, "policies=[fcfs]"],
    "plan": ["plan", *SMALL, "policies=[fcfs]"],
    "search": ["plan", *SMALL, "policies=[fcfs]", "search=[]", "cluster.prefill_instances=1", "workers=1"],
    "explain": ["explain", "run=run", "request=0", "window_s=[0,1]"],
    "ttca": TTCA,
}


@pytest.fixture(autouse=True)
def trace():
    Path("trace.csv").write_text("time_s,input_tokens,output_tokens\n0,90,2\n1,90,2\n2,90,2\n")


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_replaces_its_own_files_and_refuses_any_other_before_it_writes(name, capsys):
    cascade.simulate(*SMALL, out="run")
    assert main([*COMMANDS[name], "out=out"]) == main([*COMMANDS[name], "out=out"]) == 0
    for path in contents("out"):  # so a file that a command gains must be added to its list
        shutil.rmtree("out")
        path.parent.mkdir(parents=True)
        path.write_text('{"mine": 1}')
        assert main([*COMMANDS[name], "out=out"]) == 2, path
        assert contents("out") == {path: b'{"mine": 1}'}
        assert f"{path} was not written by this command" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (["replay", *SMALL, "server.url=nowhere"], "trace.npz"),
        (["profile", "server.python=absent"], "server.log"),
        (["route"], "envoy.yaml"),
        (["plan", *SMALL, "search=[]"], "cascade_route.sh"),
    ],
)
def test_a_command_refuses_before_it_meets_a_server(command, name, capsys):
    Path(name).write_text("mine")
    assert main([*command, "out=."]) == 2
    assert f"{name} was not written by this command" in capsys.readouterr().err


def test_an_export_keeps_a_trace_of_the_users():
    Path("agentic.jsonl").write_text("{}")
    assert main(["trace", "trace=agentic", "export=."]) == 2
    assert Path("agentic.jsonl").read_text() == "{}"


def test_a_download_sets_aside_a_file_that_is_not_the_published_one():
    for text in ("first", "second"):
        Path("conversation_trace.jsonl").write_text(text)
        assert main(["fetch", "datasets=[mooncake]", "mirror=nowhere", "out=."]) == 2
    assert [Path(f"conversation_trace.jsonl.~{n}~").read_text() for n in (1, 2)] == ["first", "second"]


def test_one_commands_summary_is_safe_from_the_others():
    result = cascade.simulate(*SMALL, out="simulated/fcfs")
    assert main(["simulate", *SMALL, "out=simulated/fcfs"]) == main([*TTCA, "out=ttca"]) == 0
    before = contents(".")
    assert main([*TTCA, "out=simulated/fcfs"]) == main([*COMMANDS["compare"], "out=simulated"]) == 2
    assert main(["simulate", *SMALL, "out=ttca"]) == 2
    for write in (lambda: result.write("ttca"), lambda: cascade.simulate(*SMALL, out="ttca")):
        with pytest.raises(InputError, match=r"ttca/summary\.json"):
            write()
    with pytest.raises(InputError, match=r"summary\.json"):
        outputs.check_outputs(Path("simulated/fcfs"), outputs.REPLAY)
    assert contents(".") == before
    assert main(["explain", "run=simulated/fcfs", "out=simulated/fcfs"]) == 0  # it shares no name with them


def test_the_files_of_the_last_release_are_each_commands_own():
    stored = TESTS / "released/files/stored"
    for folder, files in [
        (stored / "cascade", outputs.SIMULATE),
        (stored / "compare", outputs.figure("compare")),
        (stored / "compare/fcfs", outputs.COMPARED),
        (stored / "plan", outputs.PLAN),
        (stored / "ttca", outputs.TTCA),
        *((TESTS / "formats/v1", each) for each in (outputs.STORY, outputs.WINDOW, outputs.TRACE)),
        (CONF.parent / "data/measurements/smollm2_cpu", outputs.PROFILE),
    ]:
        assert any((folder / name).exists() for name in files)
        outputs.check_outputs(folder, files)


def test_a_closed_pipe_ends_quietly_and_the_files_are_written():
    reader, writer = os.pipe()
    os.close(reader)
    for flags, arguments in [(["-u"], [*COMMANDS["sweep"], "out=out"]), ([], ["--help"])]:
        command = [sys.executable, *flags, "-m", "cascade", *arguments]
        done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
        assert done.returncode == 0
        assert b"pipe" not in done.stderr.lower()
    os.close(writer)
    assert Path("out/sweep.csv").exists()


@pytest.mark.parametrize("call", [cascade.simulate, cascade.sweep])
@pytest.mark.parametrize("argument", [{"policy": "fcfs"}, ["policy=fcfs"], None])
def test_a_positional_argument_must_be_an_override(call, argument):
    with pytest.raises(InputError, match="KEY=VALUE"):
        call(argument)


def test_a_utilization_next_to_nothing_is_refused():
    with pytest.raises(InputError, match=r"fit\.utilization"):
        cascade.simulate(*SMALL, "fit.utilization=1e-300")


@pytest.mark.parametrize("key", ["fit.coverage", "trace.fraction", "trace.input_scale", "trace.output_scale"])
def test_any_other_share_may_be_next_to_nothing(key):
    assert cascade.simulate(*SMALL, f"{key}=1e-300").summary["completed"] >= 1


@pytest.mark.parametrize("depth", [600, 100_000])
def test_deep_nesting_is_refused_in_a_models_file(depth):
    Path("config.json").write_text('{"text_config":' * depth + "{}" + "}" * depth)
    with pytest.raises(InputError, match=r"config\.json: it is nested too deeply"):
        cascade.simulate("model.config=config.json")


def test_deep_nesting_is_refused_in_other_settings():
    deep, endless = "[" * 600 + "]" * 600, {}
    endless["a"] = endless
    Path("deep.json").write_text('{"a":' + "[" * 100_000)
    Path("conf/site").mkdir(parents=True)
    Path("conf/site/deep.yaml").write_text(f"a: {deep}")
    for read in (
        lambda: read_json(Path("deep.json"), dict),
        lambda: cascade.simulate("+site=deep"),
        lambda: cascade.simulate(f"seed={deep}"),
        lambda: cascade.sweep(f"seed=1,{deep}"),
        lambda: cascade.simulate(slo=endless),
        lambda: cascade.simulate(seed=[endless]),
    ):
        with pytest.raises(InputError, match=r"nested too deeply|cannot be a list"):
            read()


@pytest.mark.parametrize(("target_s", "is_hidden"), [(9, False), (0.05, True)])
def test_goodput_over_a_short_span_gets_a_note_even_where_misses_hide_it(target_s, is_hidden, capsys):
    cascade.simulate(*SMALL)
    assert "Goodput" not in capsys.readouterr().err
    # Ten requests of 100 ms each arrive within 0.18 s, and are served one at a time.
    rows = "".join(f"{0.02 * n:g},10,10\n" for n in range(10))
    Path("trace.csv").write_text(f"time_s,input_tokens,output_tokens\n{rows}")
    summary = cascade.simulate(*SMALL, "policy=fcfs", "engine.max_seqs=1", f"slo.ttft_s={target_s}").summary
    assert (summary["goodput_tok_s"] < summary["throughput_tok_s"]) == is_hidden
    assert "well past the last arrival. Goodput is over the 0.18 s" in capsys.readouterr().err


def test_the_note_on_a_short_span_is_said_once_and_not_by_a_plan_or_for_a_long_overload(capsys):
    def said(requests, *command):
        rows = "".join(f"{0.02 * n:g},10,10\n" for n in range(requests))
        Path("trace.csv").write_text(f"time_s,input_tokens,output_tokens\n{rows}")
        assert main([*command, *SMALL, "engine.max_seqs=1", "slo.tpot_s=0.02", f"out={command[0]}"]) == 0
        return "".join(capsys.readouterr()).count("Goodput is over")

    assert said(10, "compare", "policies=[fcfs,edf]") == 1
    assert said(10, "plan", "search=[]", "workers=1") == 0
    assert said(1000, "simulate", "policy=fcfs") == 0
