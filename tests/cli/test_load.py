"""Closed loops, set rates, synthetic requests and DataFrames, through the commands and Python."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cascade
from cascade.cli.main import main
from cascade.resolve import resolve, to_config

LINEAR = ["hardware=linear", "hardware.base_ms=10", "hardware.per_token_ms=0.1", "cluster.instances=1"]
SYNTHETIC = [*LINEAR, "trace=synthetic", "trace.input_tokens=100", "trace.output_tokens=3"]
LENGTHS = pd.DataFrame({"input_tokens": [100, 300, 200], "output_tokens": [1, 1, 1]})


def test_one_client_sends_each_request_as_the_last_one_ends():
    # A prefill takes 20 ms, and each of two decodes 10.1 ms.
    result = cascade.simulate(*SYNTHETIC, "trace.requests=5", "load.concurrency=1")
    assert result.requests.arrival_s.tolist() == pytest.approx(0.0402 * np.arange(5))
    means = [result.summary[key] for key in ("ttft_mean_s", "tpot_mean_s", "e2e_mean_s", "throughput_tok_s")]
    assert means == pytest.approx([0.02, 0.0101, 0.0402, 3 / 0.0402])


@pytest.mark.parametrize("burstiness", [0.25, 1, 4])
def test_a_rate_has_gamma_gaps(burstiness):
    load = {"rate_rps": 4, "burstiness": burstiness, "speedup": 2}
    first, second = (cascade.simulate(*SYNTHETIC, "trace.requests=20000", load=load, seed=s) for s in (0, 1))
    gaps_s = np.diff(first.requests.arrival_s)
    assert gaps_s.mean() == pytest.approx(1 / 8)
    assert gaps_s.std() * 8 == pytest.approx(burstiness**-0.5, rel=0.05)
    assert not first.requests.arrival_s.equals(second.requests.arrival_s)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["load.concurrency=0"], "load.concurrency"),
        (["load.burstiness=2"], "load.rate_rps, which is not set"),
        (["load.speedup=2"], "no times for load.speedup"),
        (["trace.name=mine"], "there is no trace 'mine'"),
        (["load.concurrency=4", "load.speedup=2"], "no times for load.speedup"),
    ],
)
def test_a_load_key_that_would_do_nothing_is_refused(keys, message):
    with pytest.raises(cascade.InputError, match=message):
        cascade.simulate(*SYNTHETIC, *keys)


def test_compare_and_explain_take_a_closed_loop(capsys):
    LENGTHS.to_csv("lengths.csv", index=False)
    keys = [*LINEAR, "trace.path=lengths.csv", "load.concurrency=1", "policies=[fcfs,cascade]", "out=both"]
    assert main(["compare", *keys]) == 0
    assert "throughput_tok_s" in capsys.readouterr().out
    assert main(["explain", "run=both/cascade", "request=2"]) == 0
    assert "arrived at 0.060 s with 200 prompt" in capsys.readouterr().out


def test_a_dataframe_is_a_trace_and_its_run_can_be_explained():
    frame = LENGTHS.assign(when=[0.0, 1.0, 2.0])
    result = cascade.simulate(*LINEAR, "trace.columns.time=when", "trace.time_unit=s", trace=frame, out="run")
    assert result.requests.ttft_s.tolist() == pytest.approx([0.02, 0.04, 0.03])
    assert main(["explain", "run=run", "request=1", "out=told"]) == 0
    assert json.loads(Path("told/request.json").read_text())["result"]["input_tokens"] == 300
    with pytest.raises(cascade.InputError, match="DataFrame"):
        cascade.simulate(*LINEAR, "trace=coder", trace=frame)


def test_a_label_names_a_file_or_a_dataframe_and_a_series_is_refused():
    LENGTHS.to_csv("lengths.csv", index=False)
    keys = [*LINEAR, "trace.name=mine", "load.concurrency=2"]
    results = cascade.simulate(*keys, "trace.path=lengths.csv"), cascade.simulate(*keys, trace=LENGTHS)
    assert [result.summary["trace"] for result in results] == ["mine", "mine"]
    with pytest.raises(cascade.InputError, match="bad value for trace"):
        cascade.simulate(trace=LENGTHS.input_tokens)


@pytest.mark.parametrize("load", [{}, {"rate_rps": 50}])
def test_a_concurrency_that_never_binds_changes_nothing(load):
    free, capped = (
        cascade.simulate(
            *SYNTHETIC, "trace.requests=50", "slo.tpot_s=1", "slo.ttft_s=9", load=load | cap
        ).summary
        for cap in ({}, {"concurrency": 999})
    )
    assert free["goodput_tok_s"] > 0
    assert capped == free | {"concurrency": 999}


def test_a_class_with_no_requests_keeps_the_target_that_it_was_given():
    frame = LENGTHS.assign(time_s=[0, 1, 9], slo_class=["a", "a", "b"])
    slo = cascade.simulate(*LINEAR, "trace.fraction=0.5", "slo.ttft_s={a: 2, b: 1}", trace=frame).summary[
        "slo"
    ]
    assert slo["b"] == {"ttft_s": 1, "tpot_s": slo["a"]["tpot_s"]}


def test_the_mooncake_trace_runs_with_64_in_flight(real_traces):
    result = cascade.simulate(*LINEAR[:-1], "trace=mooncake", "load.concurrency=64")
    requests = result.requests
    assert result.summary["completed"] == 12_031
    # Each end sends one request, until none is left.
    ends_s = np.sort(requests.arrival_s + requests.e2e_s)
    assert requests.arrival_s.tolist() == pytest.approx([0] * 64 + ends_s[:-64].tolist())


def test_the_idle_ttft_is_that_of_the_policys_own_steps():
    frame = pd.DataFrame({"time_s": [0, 0.001], "prompt_tokens": 30_000, "completion_tokens": 1})
    keys = [*LINEAR, "policy=edf_demote", "policy.max_token_budget=4096", "slo.ttft_s=3.3"]
    requests = cascade.simulate(*keys, trace=frame).requests
    # Eight steps of up to 4,096 tokens, where 59 of 512 would take 3.59 s.
    assert requests.idle_ttft_s.tolist() == pytest.approx([3.08, 3.08])
    alone = cascade.simulate(*keys, trace=frame[:1]).requests
    assert (requests.idle_ttft_s[0], requests.cause[1]) == (pytest.approx(alone.ttft_s[0]), "queueing")


def test_a_warm_simulation_imports_nothing_slow():
    keys = [*SYNTHETIC, "trace.requests=5", "out=run"]
    assert main(["simulate", *keys]) == 0
    code = f"import sys; from cascade.cli.main import main; main({['simulate', *keys]}); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "cascade.sim.native" in modules.split()
    assert not {"numba", "pandas", "analysis", "hydra", "sklearn"} & set(modules.split())


@pytest.mark.parametrize(
    "key", ["prefill_max_seqs", "prefill_min_tokens", "kv_link_gb_s", "kv_link_latency_ms"]
)
def test_a_key_of_separate_prefill_warns_where_there_are_no_prefillers(key, caplog):
    to_config(resolve("config", [f"cluster.{key}=7", "cluster.prefill_instances=1"]))
    assert not caplog.text
    to_config(resolve("config", [f"cluster.{key}=7"]))
    assert f"nothing reads cluster.{key}." in caplog.text
