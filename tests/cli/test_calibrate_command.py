"""`cascade calibrate`, on points that were simulated under known corrections."""

import json
import shlex
from pathlib import Path

import pandas as pd
import pytest

import cascade
from cascade.cli.main import main

SERVER = ["hardware=linear", "memory.hbm_tokens=200000"]
TRUTH = {"decode_factor": 1.3, "prefill_factor": 1.2, "network_ms": 12}
# Open loops, since the means of a closed one jump where a small delay moves a request into the next step.
LOADS = [(rate_rps, tokens) for tokens in (256, 4096) for rate_rps in (0.5, 2, 4)]


def means_s(keys, rate_rps, tokens):
    lengths = {"name": "synthetic", "requests": 60, "input_tokens": tokens, "output_tokens": 32}
    summary = cascade.simulate(*keys, trace=lengths, load={"rate_rps": rate_rps}).summary
    return summary["ttft_mean_s"], summary["tpot_mean_s"]


def true_means_s(rate_rps, tokens):
    Path("truth.json").write_text(json.dumps({"corrections": TRUTH}))
    return means_s(["preset=vllm", *SERVER, "hardware.calibration=truth.json"], rate_rps, tokens)


def test_known_corrections_are_recovered_and_the_printed_command_simulates_that_server(capsys):
    rows = [(*load, 32, 60, *true_means_s(*load)) for load in LOADS]
    columns = ["rate_rps", "input_tokens", "output_tokens", "requests", "ttft_mean_s", "tpot_mean_s"]
    pd.DataFrame(rows, columns=columns).to_csv("points.csv", index=False)
    assert main(["calibrate", "results=points.csv", *SERVER, "out=my fit"]) == 0

    fitted = json.loads(Path("my fit/calibration.json").read_text())["corrections"]
    assert {name: fitted[name] for name in TRUTH} == pytest.approx(TRUTH, rel=0.15)
    errors = pd.read_csv("my fit/calibration_errors.csv")
    assert errors[["ttft_before_error", "tpot_before_error"]].max(axis=None) < -0.1
    assert errors[["ttft_after_error", "tpot_after_error"]].abs().max(axis=None) < 0.03
    assert Path("my fit/calibration_errors.png").exists()
    printed = capsys.readouterr().out
    assert f"Median TPOT error: {errors.tpot_before_error.abs().median():.1%}" in printed
    _, _, *keys = shlex.split(printed.splitlines()[-1])
    for load in (*LOADS, (8, 1500)):
        assert means_s(keys, *load) == pytest.approx(true_means_s(*load), rel=0.02)


def test_one_point_with_one_mean_fits_fewer_numbers_and_claims_no_error_after(capsys):
    Path("point.csv").write_text("concurrency,input_tokens,output_tokens,ttft_mean_ms\n2,256,8,60\n")
    assert main(["calibrate", "results=point.csv", *SERVER]) == 0
    printed = capsys.readouterr().out
    assert "before, unknown after" in printed
    assert "only 2 numbers were fitted" in printed
    assert "Median TPOT" not in printed


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ([], "results=PATH"),
        (["results=absent"], "absent: no such file or folder"),
        (["results=."], "gives no point"),
        (["results=.", "load.concurrency=4"], "load.concurrency does not apply"),
        (["results=.", "trace=coder"], "trace does not apply"),
    ],
)
def test_bad_keys_are_refused(keys, message, capsys):
    assert main(["calibrate", *SERVER, *keys]) == 2
    assert message in capsys.readouterr().err
