"""`cascade ttca` on logs that are worked out by hand."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from analysis.studies.laar.metrics import interval
from cascade.cli.main import main
from cascade.files import sha256

HEADER = "request_id,attempt,model,latency_s,correct\n"
# a is right at once, b at its third attempt, and c never.
ROWS = "b,3,y,4.0,1\na,1,x,1.0,1\nb,1,x,2.0,0\nc,1,x,3.0,0\nb,2,x,0.5,0\nc,2,y,1.5,0\n"


def summary(text, *overrides):
    Path("log.csv").write_text(text)
    assert main(["ttca", "attempts=log.csv", "out=out", "resamples=200", *overrides]) == 0
    return json.loads(Path("out/summary.json").read_text())


def headline(result):
    return result["mean_ttca_s"], result["success_rate"], result["censored"]


def test_ttca_sums_up_to_the_first_correct_answer_and_keeps_the_censored():
    result = summary(HEADER + ROWS + "a,2,y,100,0\na,3,y,100,1\n")
    assert headline(result) == pytest.approx((4.0, 2 / 3, 1))
    assert result["mean_ttca_uncensored_s"] == 3.75
    assert (result["ignored_attempts"], result["censored_early"]) == (2, 1)
    curve = [(row["mean_ttca_s"], row["success_rate"]) for row in result["by_attempt"]]
    assert np.allclose(curve, [(2, 1 / 3), (8 / 3, 1 / 3), (4, 2 / 3)])
    assert result["by_model"]["y"] == {"attempts": 2, "accuracy": 0.5, "mean_latency_s": 2.75}


def test_a_correct_answer_past_the_limit_does_not_count():
    result = summary(HEADER + ROWS, "max_attempts=2")
    assert headline(result) == pytest.approx((8 / 3, 1 / 3, 2))
    assert result["censored_early"] == 0


def test_a_spreadsheet_s_log_that_counts_from_zero_reads_the_same():
    text = "Retries\r\nModel;Request ID;Attempt;Latency s;Correct;Note\r\nx;b;0;2,5;FALSE;\r\ny;b;1;1;TRUE;ok\r\n"
    assert headline(summary(text, "max_attempts=2")) == (3.5, 1, 0)


def test_a_comma_in_a_latency_is_read_as_the_user_says():
    text = HEADER + 'a,1,x,"1,300",1\n'
    assert headline(summary(text, "decimal_mark=comma"))[0] == 1.3
    assert headline(summary(text, "decimal_mark=point"))[0] == 1300


def test_a_parquet_log_reads_the_same():
    expected = summary(HEADER + ROWS)
    pd.read_csv("log.csv").astype({"correct": bool}).to_parquet("log.parquet")
    assert summary("", "attempts=log.parquet") == expected | {"attempts_sha256": sha256(Path("log.parquet"))}


def test_one_failed_request_has_no_interval_and_no_uncensored_mean():
    result = summary(HEADER + "a,1,x,1,0\n")
    assert result["mean_ttca_interval_s"] == [None, None]
    assert result["mean_ttca_uncensored_s"] is None


def test_the_interval_is_as_wide_as_the_standard_error_says():
    values = np.random.default_rng(0).exponential(size=400)
    half_width = 1.96 * values.std() / 20
    expected = (values.mean() - half_width, values.mean() + half_width)
    assert interval(values, resamples=2000, seed=0) == pytest.approx(expected, abs=0.1 * half_width)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER, "no attempts"),
        ("request_id,attempt,model,correct\na,1,x,1\n", "latency_s"),
        (HEADER + "a,1,x,1,0\na,1,y,1,1\n", "log.csv:3: request a has attempt 1 twice"),
        (HEADER + "a,1,x,1,0\na,3,y,1,1\n", "log.csv:3: request a has no attempt 2"),
        (HEADER + "a,1,x,-1,0\n", "log.csv:2: latency_s '-1' is negative"),
        (HEADER + "a,1,x,nan,0\n", "not a finite number"),
        (HEADER + 'a,1,x,"1,300",0\n', "is ambiguous; set decimal_mark"),
        (HEADER + "a,1,x,,0\n", "latency_s is missing"),
        (HEADER + "a,1,x,1,0.7\n", "correct '0.7' is not one of"),
    ],
)
def test_a_bad_log_names_its_fault_and_writes_nothing(text, message, capsys):
    Path("log.csv").write_text(text)
    assert main(["ttca", "attempts=log.csv", "out=out"]) == 2
    assert message in capsys.readouterr().err
    assert not Path("out").exists()
