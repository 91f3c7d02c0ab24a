"""`cascade replay` against a server that speaks the OpenAI protocol, well and badly. vLLM is in tests/live."""

import errno
import json
import resource
import socket
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import aiohttp
import numpy as np
import pandas as pd
import pytest

from cascade.cli.main import main
from cascade.config.schema import LoadConfig
from cascade.live.client import Endpoint
from cascade.live.prompts import Prompts
from cascade.live.replay import replay
from cascade.live.stream import Stream
from cascade.sim.step_time import StepTime
from cascade.traces.load import schedule
from profiling.benchmarks.files import read_results
from profiling.benchmarks.run import Workload
from profiling.estimator_fit import run_without_slos
from support.cases import Req, make_config, make_slos, make_system, make_trace

# A prompt's length chooses how it is answered.
GOOD, SLOW, REFUSED, CUT_SHORT, ERROR_EVENT, GARBLED, HELD, LONG_LINE, NESTED, EMPTY = range(20, 30)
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
            server.bodies.append(body | {"session": self.headers["x-session-id"]})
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
            LONG_LINE: ['{"padding": "' + "x" * 2**19 + '"}'],
            NESTED: ['{"error": ' + "[" * 100_000],
            EMPTY: ['{"choices": [{"finish_reason": "stop"}], "usage": {"completion_tokens": 0}}'],
        }.get(
            kind, ['{"choices": [{"text": "bc", "finish_reason": "length"}]}', json.dumps({"usage": usage})]
        )
        first = {"text": "" if kind == EMPTY else "a"}
        if server.gives_ids and body.get("return_token_ids"):  # as vLLM does, with the whole prompt
            first |= {"prompt_token_ids": body["prompt"], "token_ids": list(range(body["max_tokens"]))}
        for event in [json.dumps({"choices": [first]}), *ending, "[DONE]"]:
            with suppress(ConnectionError):  # the client leaves at a bad line
                self.wfile.write(f"data: {event}\n\n".encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.bodies, server.url = [], f"http://127.0.0.1:{server.server_port}"
        server.changed, server.in_flight, server.most_in_flight = threading.Condition(), 0, 0
        server.delay_s = server.held_until = 0  # a HELD request is answered once that many have come
        server.gives_ids = True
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
    assert server.bodies[0]["stream_options"]["continuous_usage_stats"]
    assert server.bodies[0]["vllm_xargs"] == {"slo_class": "default", "ttft_slo_s": 0.9 * SLOW_S}


def test_a_request_names_its_tenant_where_the_trace_has_one(server):
    rows = "".join(f"{number},{GOOD},3,{name}\n" for number, name in enumerate(["acme", "globex", "acme"]))
    Path("trace.csv").write_text("arrived_at,num_prefill_tokens,num_decode_tokens,tenant\n" + rows)
    keys = ["trace.path=trace.csv", "hardware=linear", "load.concurrency=1", "slo.ttft_s=1", "slo.tpot_s=1"]
    assert main(["replay", *keys, f"server.url={server.url}/v1", "out=replay"]) == 0
    assert [body["vllm_xargs"]["tenant"] for body in server.bodies] == ["acme", "globex", "acme"]


def replayed(server, kinds, *overrides):
    assert run("replay", kinds, f"server.url={server.url}", *overrides) == 0
    return pd.read_parquet("replay/requests.parquet"), json.loads(Path("replay/summary.json").read_text())


def test_a_closed_loop_fills_its_places_and_sends_the_next_when_any_request_ends(server, capsys):
    server.delay_s, server.held_until = 0.02, 3
    requests, summary = replayed(server, [HELD] * 12, "load.concurrency=3")
    assert server.most_in_flight == 3
    assert requests.arrival_s[:3].tolist() == [0, 0, 0]
    ends_s = np.sort(requests.arrival_s + requests.send_lag_s + requests.e2e_s)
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
    assert requests.arrival_s[5] < requests.send_lag_s[0] + requests.e2e_s[0]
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


def test_a_failed_request_is_recorded_as_failed(server):
    kinds = [GOOD, REFUSED, CUT_SHORT, ERROR_EVENT, GARBLED, LONG_LINE, NESTED, EMPTY]
    assert run("replay", kinds, f"server.url={server.url}", "server.vllm_fields=false") == 0
    requests = pd.read_parquet("replay/requests.parquet")
    assert requests.status.tolist() == ["completed", *["failed"] * 7]
    assert requests.ttft_s[1:].isna().all()
    causes = ["HTTP 400", "ended before", "engine died", "truncated", "over 512 KB", "recursion", "no tokens"]
    for error, cause in zip(requests.error[1:], causes, strict=True):
        assert cause in error
    summary = json.loads(Path("replay/summary.json").read_text())
    assert (summary["completed"], summary["failed"], summary["violation_rate"]) == (1, 7, 7 / 8)
    assert not {"vllm_xargs", "ignore_eos"} & set(server.bodies[0])
    assert server.bodies[0]["stream_options"] == {"include_usage": True}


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


def replay_turns(server, rows, *overrides):
    """Each row is a session, the delay before the turn in ms, and its prompt's and reply's lengths."""
    lines = ["session_id,delay,input_length,output_length", *(",".join(map(str, row)) for row in rows)]
    Path("turns.csv").write_text("\n".join(lines))
    keys = ["trace.path=turns.csv", "trace.history=included", "hardware=linear", f"server.url={server.url}"]
    status = main(["replay", *keys, "out=replay", *overrides])
    return (
        status,
        pd.read_parquet("replay/requests.parquet"),
        json.loads(Path("replay/summary.json").read_text()),
    )


def test_turns_follow_replies_and_failures_and_name_their_session(server, capsys):
    rows = [("a", "", GOOD, 3), ("a", 50, REFUSED, 3), ("a", 900_000, GOOD, 3), ("b", "", GOOD, 3)]
    _, requests, summary = replay_turns(server, rows, "load.concurrency=1", "load.max_idle_s=0.08")
    assert [body["session"] for body in server.bodies] == ["0-0", "0-0", "0-0", "0-1"]
    sent = requests.sort_values("arrival_s")
    assert (sent.session.tolist(), sent.turn.tolist()) == ([0, 0, 0, 1], [0, 1, 2, 0])
    ends_s = (sent.arrival_s + sent.send_lag_s + sent.e2e_s.fillna(0)).to_numpy()
    assert (sent.arrival_s[1:] - ends_s[:-1] >= [0.05, 0.08, 0]).all()
    assert (summary["sessions"], summary["failed"]) == (2, 1)
    assert summary["session_mean_s"] == pytest.approx((ends_s[2] + ends_s[3] - sent.arrival_s.iloc[3]) / 2)
    assert "session_mean_s" in capsys.readouterr().out


def test_a_turn_with_no_output_asks_for_one_token(server):
    requests = [Req(0, GOOD, 0)]
    replay(Endpoint(server.url), make_trace(requests), make_slos(requests), LoadConfig(speedup=1), seed=0)
    assert server.bodies[0]["max_tokens"] == 1


def test_recorded_turns_that_go_before_their_reply_are_counted(server, capsys):
    server.held_until = 2
    Path("timed.csv").write_text(
        f"session_id,time_s,input_tokens,output_tokens\na,0,{HELD},3\na,0.001,{HELD},3"
    )
    keys = ["trace.path=timed.csv", "trace.history=included", "hardware=linear", f"server.url={server.url}"]
    assert main(["replay", *keys]) == 0
    assert "1 turn was sent before the reply" in capsys.readouterr().out


@pytest.mark.parametrize(("gives_ids", "fields"), [(True, True), (False, True), (True, False)])
def test_the_next_prompt_holds_the_real_reply_if_the_server_gives_its_ids(server, capsys, gives_ids, fields):
    server.gives_ids, works = gives_ids, gives_ids and fields
    rows = [("a", "", 150_005, 40), ("a", 0, 150_100, 3)]
    _, requests, _ = replay_turns(server, rows, f"server.vllm_fields={fields}")
    assert requests.status.tolist() == ["completed"] * 2
    first, second = server.bodies
    assert ("return_token_ids" in first, "return_token_ids" in second) == (fields, False)
    assert second["prompt"][:150_000] == first["prompt"][:150_000]
    assert (second["prompt"][:150_032] == first["prompt"] + list(range(27))) == works
    assert ("No token ids came back for 1 of the replies" in capsys.readouterr().out) != works
    (run,) = read_results(Path("replay"), Workload()).runs
    assert (run.point.trace.tree.reply_leaf is not None) == works


@pytest.mark.parametrize("load", ["concurrency=2", "rate_rps=30"])
def test_a_duration_recycles_sessions_and_calibration_gets_those_that_were_sent(server, load):
    rows = [("a", "", 40, 3), ("a", 20, 64, 3)]
    _, requests, summary = replay_turns(
        server, rows, f"load.{load}", "load.duration_s=0.6", "load.warmup_s=0.03"
    )
    assert requests.arrival_s.max() < 0.6
    assert len(requests) == len(server.bodies) == summary["requests"] + summary["warmup_requests"]
    assert summary["warmup_requests"] == (requests.arrival_s < 0.03).sum()
    openings = {(body["session"], *body["prompt"][:32]) for body in server.bodies}
    assert len(openings) == len({each[1:] for each in openings}) == requests.session.nunique() > 2

    point = read_results(Path("replay"), Workload()).runs[0].point
    assert (point.ttft_mean_s, point.warmup_requests) == (
        pytest.approx(summary["ttft_mean_s"]),
        summary["warmup_requests"],
    )
    # A faster server gets the requests at the measured times, and a slower one still gets no turn early.
    config = make_config().changed({"load": point.load})
    fast = make_system(config, step_time=StepTime(source="", knots_tokens=(0, 1), base_ms=(1e-6, 1e-6)))
    assert run_without_slos(config, fast, point.trace)["sent_s"].tolist() == sorted(requests.arrival_s)
    slow = run_without_slos(config, make_system(config), point.trace)
    assert (slow["sent_s"][point.trace.turns.request] >= slow["finish_s"][point.trace.turns.earlier]).all()
    assert slow["cached_tokens"].sum() == 32 * (requests.turn == 1).sum() > 0


def test_a_closed_loop_gives_up_on_a_server_that_only_fails(server, capsys):
    status, requests, _ = replay_turns(
        server, [("a", "", REFUSED, 3)], "load.concurrency=1", "load.duration_s=600"
    )
    assert (status, len(requests)) == (2, 101)
    assert "100 requests in a row failed" in capsys.readouterr().out


def test_a_warm_up_that_outlasts_the_run_loses_no_measurement(server, capsys):
    _, summary = replayed(server, [GOOD], "load.warmup_s=5")
    assert summary["completed"] == 1
    assert "No request was sent after load.warmup_s=5" in capsys.readouterr().out


def test_replies_that_end_early_get_a_warning(server, capsys):
    replay_turns(server, [("a", "", GOOD, 21), ("b", "", GOOD, 3)], "load.concurrency=1")
    assert "1 of the replies ended early. In the first, 3 of 21 tokens came" in capsys.readouterr().out


def test_the_clients_lag_in_sending_is_no_part_of_a_latency(server, monkeypatch, capsys):
    build = Prompts.build
    monkeypatch.setattr(Prompts, "build", lambda *given: time.sleep(0.2) or build(*given))
    started_s = time.monotonic()
    requests, summary = replayed(server, [GOOD])
    assert requests.send_lag_s[0] >= 0.2
    assert summary["throughput_tok_s"] == pytest.approx(3 / (requests.send_lag_s[0] + requests.e2e_s[0]))
    assert requests.send_lag_s[0] + requests.e2e_s[0] < time.monotonic() - started_s
    assert "the client sent 1 of the requests late" in capsys.readouterr().out


def test_a_miss_that_the_clients_own_stall_explains_is_reported_as_the_clients(server, monkeypatch, capsys):
    read = Stream.read

    def stalling(stream, line, now_s):
        time.sleep(SLOW_S * (b'"a"' in line))
        read(stream, line, time.monotonic())

    monkeypatch.setattr(Stream, "read", stalling)
    requests, summary = replayed(server, [GOOD, REFUSED])
    assert (requests.client_miss.tolist(), summary["client_misses"]) == ([True, False], 1)
    assert "1 of the misses may be the client's" in capsys.readouterr().out


@pytest.mark.parametrize("load", [[], ["load.concurrency=1", "load.duration_s=600"]])
def test_running_out_of_files_stops_the_run_keeps_its_replies_and_blames_no_server(
    server, monkeypatch, capsys, load
):
    connect, opened = aiohttp.TCPConnector._create_connection, []

    async def limited(connector, request, *rest):
        opened.append(request)
        if len(opened) > 2:  # the first asks for the models
            raise aiohttp.ClientConnectorError(request.connection_key, OSError(errno.EMFILE, "Too many"))
        return await connect(connector, request, *rest)

    monkeypatch.setattr(aiohttp.TCPConnector, "_create_connection", limited)
    rows = [("a", "", GOOD, 3), ("a", 0, GOOD + 100, 3), ("a", 900_000, GOOD + 200, 3)]
    status, requests, summary = replay_turns(server, rows, *load, "slo.ttft_s=100", "slo.tpot_s=100")
    assert (status, len(requests), summary["failed"], summary["violation_rate"]) == (2, 1, 0, 0)
    assert summary["span_s"] < 600
    assert "the client reached a limit of its own machine" in capsys.readouterr().err


def test_the_soft_limit_on_open_files_is_lifted(server):
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard - 1, hard))
    replayed(server, [GOOD])
    assert resource.getrlimit(resource.RLIMIT_NOFILE) == (hard, hard)
