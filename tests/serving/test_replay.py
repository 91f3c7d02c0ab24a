"""`cascade replay` against a server that speaks the OpenAI protocol, well and badly. vLLM is in tests/live."""

import json
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cascade.cli.main import main
from cascade.config.schema import LoadConfig
from cascade.live import sender
from cascade.live.client import Endpoint
from cascade.traces.load import schedule
from profiling.benchmarks.files import read_results
from profiling.benchmarks.run import Workload
from support.cases import Req, make_trace

# A prompt's length chooses how it is answered.
GOOD, SLOW, REFUSED, CUT_SHORT, ERROR_EVENT, GARBLED, HELD = range(20, 27)
SLOW_S = 1.0


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(b'{"data": [{"id": "listed"}]}')

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        kind, server = len(body["prompt"]), self.server
        with server.changed:
            server.bodies.append(body)
            server.in_flight += 1
            server.most_in_flight = max(server.most_in_flight, server.in_flight)
            server.changed.notify_all()
            if kind == HELD:
                server.changed.wait_for(lambda: len(server.bodies) >= server.held_until, timeout=30)
        time.sleep(server.delay_s)
        with server.changed:
            server.in_flight -= 1  # before the reply, which lets the client send another
        self.send_response(400 if kind == REFUSED else 200)
        self.end_headers()
        time.sleep(SLOW_S * (kind == SLOW))
        usage = {"completion_tokens": 3, "prompt_tokens_details": {"cached_tokens": 16}}
        ending = {
            CUT_SHORT: [],
            ERROR_EVENT: ['{"error": {"message": "engine died"}}'],
            GARBLED: ["{"],
        }.get(
            kind, ['{"choices": [{"text": "bc", "finish_reason": "length"}]}', json.dumps({"usage": usage})]
        )
        for event in ['{"choices": [{"text": "a"}]}', *ending, "[DONE]"]:
            self.wfile.write(f"data: {event}\n\n".encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.bodies, server.url = [], f"http://127.0.0.1:{server.server_port}"
        server.changed, server.in_flight, server.most_in_flight = threading.Condition(), 0, 0
        server.delay_s = server.held_until = 0  # a HELD request is answered once that many have come
        server.socket.listen(512)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def run(command, kinds, *overrides):
    rows = "".join(f"{100 + index / 100},{kind},3\n" for index, kind in enumerate(kinds))
    Path("trace.csv").write_text("arrived_at,num_prefill_tokens,num_decode_tokens\n" + rows)
    slos = [f"slo.ttft_s={0.9 * SLOW_S}", "slo.tpot_s=1"]
    return main([command, "trace.path=trace.csv", "hardware=linear", *slos, f"out={command}", *overrides])


def test_a_slow_answer_holds_back_no_later_request_and_the_file_is_the_simulator_s(server):
    assert run("replay", [SLOW, GOOD], f"server.url={server.url}/v1") == run("simulate", [SLOW, GOOD]) == 0
    live, simulated = (pd.read_parquet(f"{out}/requests.parquet") for out in ("replay", "simulate"))
    assert live.ttft_s[0] >= SLOW_S
    assert live.met_slo.tolist() == [False, True]
    assert live.cached_tokens.tolist() == [16, 16]
    assert list(live.columns[: simulated.shape[1]]) == list(simulated.columns)
    same = ["arrival_s", "class", "input_tokens", "output_tokens", "status", "ttft_slo_s"]
    pd.testing.assert_frame_equal(live[same], simulated[same])
    assert live.queue_s.isna().all()
    assert server.bodies[0]["model"] == "listed"
    assert server.bodies[0]["vllm_xargs"] == {"slo_class": "default", "ttft_slo_s": 0.9 * SLOW_S}


def replayed(server, kinds, *overrides):
    assert run("replay", kinds, f"server.url={server.url}", *overrides) == 0
    return pd.read_parquet("replay/requests.parquet"), json.loads(Path("replay/summary.json").read_text())


def test_a_closed_loop_fills_its_places_and_sends_the_next_when_any_request_ends(server, capsys):
    server.delay_s, server.held_until = 0.02, 3
    requests, summary = replayed(server, [HELD] * 12, "load.concurrency=3")
    assert server.most_in_flight == 3
    assert requests.arrival_s[:3].tolist() == [0, 0, 0]
    ends_s = np.sort(requests.arrival_s + requests.e2e_s)
    assert (requests.arrival_s[3:] >= ends_s[:-3]).all()
    assert (requests.send_lag_s >= 0).all()
    assert (summary["speedup"], summary["concurrency"], summary["rate_rps"]) == (1, 3, None)
    assert summary["span_s"] == pytest.approx(ends_s[-1])
    assert summary["throughput_tok_s"] == pytest.approx(12 * 3 / ends_s[-1])
    assert summary["e2e_mean_s"] == pytest.approx(requests.e2e_s.mean())
    assert json.loads(Path("replay/manifest.json").read_text())["load"]["concurrency"] == 3
    assert {"throughput_tok_s", "ttft_mean_s", "tpot_mean_s", "e2e_mean_s"} <= set(
        capsys.readouterr().out.split()
    )


def test_in_a_closed_loop_the_rest_pass_a_slow_request_in_order_and_a_failure_frees_its_place(server):
    rest = [REFUSED, GOOD, CUT_SHORT, GARBLED, GOOD]
    server.held_until = 6
    requests, summary = replayed(server, [HELD, *rest], "load.concurrency=2")
    assert [len(body["prompt"]) for body in server.bodies if len(body["prompt"]) != HELD] == rest
    assert requests.arrival_s[5] < requests.e2e_s[0]
    assert (summary["completed"], summary["failed"]) == (3, 3)


@pytest.mark.parametrize("burstiness", [1, 0.2])
def test_a_rate_replaces_the_traces_times_and_no_request_waits_for_a_reply(server, burstiness):
    server.held_until = 21
    requests, summary = replayed(server, [HELD] * 21, "load.rate_rps=80", f"load.burstiness={burstiness}")
    load = LoadConfig(speedup=1, rate_rps=80, burstiness=burstiness)
    assert requests.arrival_s.tolist() == schedule(make_trace([Req(0, 1)] * 21), load, seed=0).send_s.tolist()
    assert requests.arrival_s[20] == pytest.approx(20 / 80)
    assert requests.send_lag_s.min() > -1e-6
    assert server.most_in_flight == 21
    assert (summary["concurrency"], summary["rate_rps"]) == (None, 80)


def test_synthetic_requests_run_in_a_closed_loop(server):
    server.held_until = 4
    shape = ["trace.requests=9", f"trace.input_tokens={HELD}", "trace.output_tokens=3"]
    load = ["hardware=linear", "load.concurrency=4", f"server.url={server.url}", "out=replay"]
    assert main(["replay", "trace=synthetic", *shape, *load]) == 0
    assert [(len(body["prompt"]), body["max_tokens"]) for body in server.bodies] == [(HELD, 3)] * 9
    assert server.most_in_flight == 4
    assert json.loads(Path("replay/summary.json").read_text())["synthetic"]


@pytest.mark.parametrize(("load", "sent"), [("concurrency=1", 2), ("rate_rps=100", 2), ("speedup=2", 0)])
def test_a_file_needs_no_times_where_the_load_sets_them(server, load, sent):
    Path("lengths.csv").write_text("input_tokens,output_tokens\n" + f"{GOOD},3\n" * 2)
    keys = ["trace.path=lengths.csv", "hardware=linear", f"server.url={server.url}", "out=replay"]
    assert main(["replay", *keys, f"load.{load}"]) == (0 if sent else 2)
    assert len(server.bodies) == sent


def test_a_request_waits_both_for_its_time_and_for_a_place(server):
    server.delay_s = 0.05
    arrivals = [sender.Arrival(due_s, [1] * GOOD, 3, {}) for due_s in (7.0, 7.0, 7.4)]
    zero_s, arrival_s, replies = sender.send_all(Endpoint(server.url), arrivals, concurrency=1)
    assert server.most_in_flight == 1
    assert arrival_s[0] == 7
    assert arrival_s[1] >= 7.05
    assert 7.4 <= arrival_s[2] <= replies[2].sent_s - zero_s + 1e-6


def test_prompts_are_built_ahead_of_their_turn_but_not_all_at_once(server, monkeypatch):
    monkeypatch.setattr(sender, "_BUILT_AHEAD", 4)
    leads = []

    def arrivals():
        for number in range(20):
            leads.append(number - len(server.bodies))
            yield sender.Arrival(0.0, [1] * GOOD, 3, {})

    assert len(sender.send_all(Endpoint(server.url), arrivals(), concurrency=1).replies) == 20
    assert min(leads[4:]) >= 4
    assert max(leads) <= 4 + 2  # besides those in the queue, one waits for a place and one is on its way


def test_a_failed_request_is_recorded_as_failed(server):
    kinds = [GOOD, REFUSED, CUT_SHORT, ERROR_EVENT, GARBLED]
    assert run("replay", kinds, f"server.url={server.url}", "server.vllm_fields=false") == 0
    requests = pd.read_parquet("replay/requests.parquet")
    assert requests.status.tolist() == ["completed", *["failed"] * 4]
    assert requests.ttft_s[1:].isna().all()
    for error, cause in zip(
        requests.error[1:], ["HTTP 400", "ended before", "engine died", "truncated"], strict=True
    ):
        assert cause in error
    summary = json.loads(Path("replay/summary.json").read_text())
    assert (summary["completed"], summary["failed"], summary["violation_rate"]) == (1, 4, 0.8)
    assert not {"vllm_xargs", "ignore_eos"} & set(server.bodies[0])


def test_a_run_in_which_all_fail_is_written_and_is_an_error(server, capsys):
    assert run("replay", [SLOW], f"server.url={server.url}", "server.timeout_s=0.3") == 2
    assert "every request failed, the first with: timed out" in capsys.readouterr().err
    assert pd.read_parquet("replay/requests.parquet").status.tolist() == ["failed"]


def test_no_server_is_an_error_before_any_request(capsys):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert run("replay", [GOOD], f"server.url=http://127.0.0.1:{deaf.getsockname()[1]}") == 2
    assert run("replay", [GOOD], "server.url=nowhere") == 2
    errors = capsys.readouterr().err
    assert errors.count("no OpenAI-compatible server answers") == 2
    assert "must look like http://HOST:PORT" in errors


def test_its_folder_is_a_point_to_calibrate_on_with_the_prefixes_that_it_sent(server):
    shape = [
        "trace.requests=6",
        "trace.input_tokens=40",
        "trace.output_tokens=3",
        "trace.shared_prefix_tokens=32",
    ]
    keys = [
        f"server.url={server.url}",
        "hardware=linear",
        "slo.ttft_s=1",
        "slo.tpot_s=1",
        "load.concurrency=2",
        "out=live",
    ]
    assert main(["replay", "trace=synthetic", *shape, *keys]) == 0
    (run,) = read_results(Path("live"), Workload()).runs
    summary = json.loads(Path("live/summary.json").read_text())
    assert run.point.load == LoadConfig(1.0, 2)
    assert run.point.ttft_mean_s == pytest.approx(summary["ttft_mean_s"])
    assert (run.point.trace.tree.blocks.tolist(), run.point.trace.tree.leaf.tolist()) == ([2], [0] * 6)
