"""`cascade replay` against a server that speaks the OpenAI protocol, well and badly. vLLM is in tests/live."""

import json
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pandas as pd
import pytest

from cascade.cli.main import main

# A prompt's length chooses how it is answered.
GOOD, SLOW, REFUSED, CUT_SHORT, ERROR_EVENT, GARBLED = range(20, 26)
SLOW_S = 1.0


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(b'{"data": [{"id": "listed"}]}')

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.bodies.append(body)
        kind = len(body["prompt"])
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
