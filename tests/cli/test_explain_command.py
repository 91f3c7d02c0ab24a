"""`cascade explain`, on a stored run."""

import json
from collections import defaultdict
from functools import cache
from itertools import pairwise
from pathlib import Path

import pandas as pd
import pytest

import cascade
from cascade.cli.main import main
from cascade.explain import window
from cascade.sim import own_rules

LINEAR = ["hardware=linear", "hardware.base_ms=10", "hardware.per_token_ms=0.1"]
ROWS = "arrived_at,num_prefill_tokens,num_decode_tokens\n0,5000,30\n0.1,4000,3\n0.2,600,5\n9,200000,1\n"


@cache
def simulated():
    return cascade.simulate(
        *LINEAR, "trace.path=trace.csv", "cluster.instances=2", "policy=fcfs", "slo.ttft_s=0.62"
    )


@pytest.fixture(autouse=True)
def stored():
    Path("trace.csv").write_text(ROWS)
    simulated().write("my run")
    return simulated()


def explain(*overrides):
    return main(["explain", "run=my run", "out=e", *overrides])


def edit(name, change):
    path = Path("my run", name)
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def test_a_requests_parts_sum_to_its_stored_times(stored, capsys):
    assert explain("request=2") == 0
    story, row = json.loads(Path("e/request.json").read_text()), stored.requests.iloc[2]
    assert sum(part["time_s"] for part in story["to_first_token"]) == pytest.approx(row.ttft_s)
    assert sum(part["time_s"] for part in story["after_first_token"]) == pytest.approx(row.e2e_s - row.ttft_s)
    assert "request 0, a prompt of 5,000" in capsys.readouterr().out


def test_by_default_it_takes_the_latest_request(stored):
    assert explain() == 0
    assert json.loads(Path("e/request.json").read_text())["request"] == stored.requests.ttft_s.idxmax()


def test_a_window_gives_a_plot_and_a_timeline_whose_slices_nest(stored):
    assert explain("window_s=[0,100]") == 0
    assert Path("e/window.png").read_bytes().startswith(b"\x89PNG")
    assert pd.read_csv("e/window.csv").instance.unique().tolist() == [0, 1]
    threads, open_slices, lasted_us = defaultdict(list), defaultdict(list), {}
    for event in json.loads(Path("e/timeline.json").read_text())["traceEvents"]:
        if event["ph"] == "X":
            threads[event["tid"]].append((event["ts"], event["ts"] + event["dur"]))
        elif event["ph"] == "b":
            open_slices[event["id2"]["local"]].append(event)
        elif event["ph"] == "e":
            began = open_slices[event["id2"]["local"]].pop()
            assert began["name"] == event["name"]
            lasted_us[event["id2"]["local"]] = event["ts"] - began["ts"]
    assert not any(open_slices.values())
    assert lasted_us == pytest.approx((1e6 * stored.requests.e2e_s.dropna()).to_dict(), abs=1)
    assert sum(map(len, threads.values())) == stored.summary["steps"]
    assert all(one[1] <= following[0] for each in threads.values() for one, following in pairwise(each))


def test_a_moved_trace_is_known_by_its_checksum(capsys):
    Path("trace.csv").rename("moved.csv")
    assert explain() == 2
    assert "trace.path=FILE" in capsys.readouterr().err
    assert explain("trace.path=moved.csv") == 0


def change_a_request():
    requests = pd.read_parquet("my run/requests.parquet")
    requests.assign(queue_s=requests.queue_s + 1e-9).to_parquet("my run/requests.parquet")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda: Path("trace.csv").write_text(ROWS + "10,1,1\n"), "the trace has changed"),
        (lambda: edit("summary.json", lambda s: s.update(steps=1)), "a rerun differs in steps"),
        (change_a_request, "differs in the requests' queue_s"),
        (lambda: Path("my run/requests.parquet").write_text("cut"), "requests.parquet"),
        (lambda: edit("manifest.json", lambda m: m.pop("config")), "a live run"),
        (lambda: edit("manifest.json", lambda m: m["system"].clear()), "`system` cannot be read"),
        (lambda: edit("manifest.json", lambda m: m.update(format_version=99)), "newer than this release"),
        (lambda: Path("my run/manifest.json").unlink(), "has no manifest.json"),
    ],
)
def test_it_explains_only_what_it_can_reproduce(damage, message, capsys):
    damage()
    assert explain() == 2
    assert message in capsys.readouterr().err


def test_bad_keys_name_their_cause(capsys, monkeypatch):
    monkeypatch.setattr(window, "_MAX_STEPS", 10)
    for overrides, message in {
        "request=4": "rows 0 to 3",
        "request=-1": "bad value for request",
        "window_s=[2,1]": "after it starts",
        "window_s=[50,60]": "outside the run",
        "window_s=[0,9]": "over 10 steps",
        "window_s=[0,1] instances=[2]": "no instance 2",
        "instances=[0]": "needs window_s",
    }.items():
        assert explain(*overrides.split()) == 2
        assert message in capsys.readouterr().err


def test_a_users_own_policy_is_explained_until_its_file_changes(capsys):
    Path("mine.py").write_text("def order(request):\n    return request.input_tokens\n")
    cascade.simulate(*LINEAR, "trace.path=trace.csv", "policy.path=mine.py", "out=my run")
    assert explain("request=1") == 0
    Path("mine.py").write_text("def order(request):\n    return -request.input_tokens\n")
    own_rules._compile.cache_clear()  # as in a new process
    assert explain("request=1") == 2
    assert "mine.py has changed" in capsys.readouterr().err


def test_recycled_sessions_with_hand_offs_have_a_story_and_a_timeline(capsys):
    Path("turns.csv").write_text(
        "session_id,delay,input_length,output_length\na,,900,9\na,300,2000,9\nb,,700,5"
    )
    cluster = [
        "cluster.instances=1",
        "cluster.prefill_instances=2",
        "load.concurrency=3",
        "load.duration_s=2",
    ]
    requests = cascade.simulate(*LINEAR, "trace.path=turns.csv", *cluster, "out=my run").requests
    last = requests.iloc[-1]
    assert explain(f"request={last.name}", "window_s=[0,100]") == 0
    printed = capsys.readouterr().out
    for words in (
        f"of session {last.session}.",
        "hand-off 0.",
        f"At prefiller {last.prefill_instance}:",
        "At decoder 0:",
    ):
        assert words in printed
    events = json.loads(Path("e/timeline.json").read_text())["traceEvents"]
    names = [event["args"]["name"] for event in events if event["name"] == "process_name"]
    assert names == ["decoder 0, pid", "prefiller 1, pid", "prefiller 2, pid"]
    pulled = [
        int(r) for event in events if event["name"] == "pull" for r in event["args"]["tokens_by_request"]
    ]
    assert sorted(pulled) == sorted([*requests.index] * 2)  # on both ends' links
    assert (pd.read_csv("e/window.csv").groupby("instance").kv_busy.max() > 0).all()
