"""The jobs, the live run's client, and the claims."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pandas as pd
import pytest
from msgspec.structs import replace

from analysis.studies.laar import live
from analysis.studies.laar.claims import score_laar
from analysis.studies.laar.experiments import FCFS, closed_loop, open_loop
from analysis.studies.laar.results import read_results
from analysis.workflow.lookups import LookupJobs
from cascade.config.compose import compose
from cascade.errors import InputError
from profiling.accuracy.outcomes import write_measurement
from support.lookups import fleet, measurement, query


def jobs(*overrides):
    return LookupJobs(compose("pipeline", overrides), Path("run"))


@pytest.fixture(scope="module")
def design():
    planned = jobs(
        "retries.in_flight=1", "retries.requests=16", "retries.max_attempts=3", "retries.resamples=100"
    )
    return planned.jobs[planned.replayed].design


def test_the_paper_s_config_has_a_job_for_each_model():
    assert len(jobs("lookups=paper").measured) == 5
    with pytest.raises(InputError, match="3 models and 1 urls"):
        jobs("lookups.urls=[http://127.0.0.1:1]")


def test_the_closed_loop_scores_all_queries_and_the_solvable_apart(design):
    # LAAR goes straight to `slow`, which solves half. Fastest untried first spends 67 ms on `fast`.
    curves, scores = closed_loop(fleet([], range(4), fast_logit=-3), design)
    laar, fastest = (scores.set_index("router").loc[name] for name in ("laar", "fastest_untried"))
    assert (laar.success_rate, laar.solvable_share) == (0.5, 0.5)
    assert laar.mean_ttca_s == pytest.approx((0.201 + 0.277) / 2)
    assert fastest.solvable_gain == pytest.approx(67 / 268)
    assert fastest.gain == pytest.approx(1 - (201 + 277) / (268 + 271))
    assert (laar.choices, laar.ties_of_two_or_more) == (32, 0)
    assert scores.query("router == 'load_aware'").eval("ties_of_all == choices").all()
    assert curves[curves.router == "fastest_untried"].success_rate.tolist() == [0, 0.5, 0.5]


def test_the_open_loop_pools_its_sequences_of_arrivals(design):
    # At so light a load nothing queues: fastest untried spends 67 ms on `fast`, and then 201 on `slow`.
    models = fleet([], range(8), fast_logit=-3)
    timed = replace(query(0), split="fit", timed=True)
    models.models[0].measurement.outcomes.update(measurement("fast", [timed], bool, latency_s=0.25).outcomes)
    setting = replace(design.open_loop, loads=[1e-5], requests=8, sequences=3, slo_scale=1)
    rows = open_loop(models, replace(design, open_loop=setting), [FCFS]).set_index("router")
    assert rows.correct_in_slo[["laar", "fastest_untried"]].tolist() == [1, 0]
    gains = rows.loc["fastest_untried", ["least_sequence_gain", "gain", "most_sequence_gain"]]
    assert gains.tolist() == pytest.approx([-67 / 201] * 3)

    busy = replace(setting, loads=[1.0])
    row = (
        open_loop(models, replace(design, open_loop=busy), [FCFS]).set_index("router").loc["fastest_untried"]
    )
    assert row.least_sequence_gain < row.gain < row.most_sequence_gain


class Router(BaseHTTPRequestHandler):
    """It picks `fast`, `slow`, `fast`, and every answer is wrong."""

    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append((body["cache_salt"], tried := self.headers["x-cascade-tried"]))
        self.send_response(200)
        self.send_header("x-cascade-model", "slow" if tried == "fast" else "fast")
        self.end_headers()
        self.wfile.write(b'data: {"choices": [{"text": "", "finish_reason": "stop"}]}\n')

    def log_message(self, *_):
        pass


def test_a_live_client_carries_its_tried_list_and_the_check_sees_a_changed_answer(design):
    queries = [query(0), query(1), replace(query(0), split="fit", timed=True)]
    for model in ("fast", "slow"):
        write_measurement(measurement(model, queries, lambda _: False))
    with ThreadingHTTPServer(("127.0.0.1", 0), Router) as server:
        server.seen = []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        through = replace(design.live, url=f"http://127.0.0.1:{server.server_port}")
        try:
            live.record(replace(design, measurements=".", live=through), Path("live"))
        finally:
            server.shutdown()
    salts, tried = zip(*server.seen, strict=True)
    assert tried == (None, "fast", "fast,slow") * 2
    assert len(set(salts[:3])) == len(set(salts[3:])) == 1 < len(set(salts))

    result = live.check(fleet([], [0]), Path("live"))
    assert (result["live"]["success_rate"], result["replayed"]["success_rate"]) == (0, 0.5)
    assert result["differing_outcomes"] == 1


def test_claims_compare_cells_and_lengths(tmp_path):
    cells = {"length_tokens": [256, 256, 1024, 1024], "language": "en"}
    routed = {"length_tokens": [256] * 3 + [1024] * 3, "language": "en"}
    routed["router"] = ["laar", "load_aware", "session_affinity"] * 2
    tables = {
        "single_shot": cells
        | {"model": list("abab"), "accuracy": [1, 1, 0.25, 0.75], "mean_latency_s": [1, 2, 4, 3]},
        "closed_loop": routed
        | {"gain": [0, 0.3, 0.1, 0, -0.1, 0.5], "success_rate": [1, 1, 1, 0.7, 0.8, 0.5]},
        "by_attempt": routed | {"attempt": 1, "success_rate": [0.5, 0.6, 0.4, 0.3, 0.4, 0.2]},
        "open_loop": {"load": [1]},
    }
    (folder := tmp_path / "ttca").mkdir()
    (folder / "summary.json").write_text('{"source": "made up"}')
    for name, columns in tables.items():
        pd.DataFrame(columns).to_csv(folder / f"{name}.csv")
    evidence = read_results(folder)
    expected = {
        "accuracy_falls": (0.25, 0.75),
        "no_best_model": (1, 1),
        "latency_order": (0.5, 0.5),
        "gain_load_aware": (0.3, 0.3),
        "gain_session": (0.5, 0.5),
        "gains_mostly": (0.5, 1),
        "most_successful": (0.5, 0.5),
        "slow_start": (1, 1),
        "load_aware_nears": (0.4, 0.4),
        "session_recedes": (0.4, 0.4),
        "attempts": (-1, -1),
    }
    scored = score_laar(evidence)
    assert not scored.at_paper_scale
    for each in scored.scores:
        assert each.ours.mean == pytest.approx(expected[each.claim.id.removeprefix("laar_")]), each.claim.id

    shrunk = score_laar(evidence._replace(summary=evidence.summary | {"requests": 32})).scores
    assert [each.verdict == "not run" for each in shrunk] == [False] * 3 + [True] * 8  # three need no replay
