"""A small real vLLM server with Cascade in it, and a client for it."""

import http.client
import json
import os
import random
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pytest

from cascade.config.links import Link
from cascade.config.schema import EngineConfig
from cascade.files import write_json
from cascade.live import server
from cascade.live.launch import SMALL_MODEL, uses_gpu
from cascade.resolve import resolve, to_config
from cascade.serving.settings import ClassSlo, EstimatorSettings, PluginSettings

PYTHON = Path(__file__).parents[2] / ".venv-vllm/bin/python"
HBM_BLOCKS = 48
# The links are declared far slower than they are, so that what a budget affords does not hang on timing.
BLOCK_S = 100
_TOKEN_BYTES = 46_080
_LINK = Link(latency_ms=0, gb_s=16 * _TOKEN_BYTES / BLOCK_S / 1e9)


class Reply(NamedTuple):
    text: str
    logprobs: list[float]
    cached_tokens: int
    ended_s: float

    def assert_same_as(self, stock):
        """Wrong KV may leave a small model's text alone, but not its probabilities."""
        assert self.text == stock.text
        assert self.logprobs == pytest.approx(stock.logprobs, abs=1e-3)


def prompt(name, tokens):
    """Token ids that share no block with a prompt of another name."""
    return random.Random(name).choices(range(300, 20_000), k=tokens)


class Client:
    def __init__(self, port):
        self.port = port
        self.threads = ThreadPoolExecutor(32)

    def send(self, path, body=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=180)
        connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
        return connection

    def begin(self, ids, output_tokens, xargs=None):
        """Closing the connection that it returns aborts the request."""
        body = {
            "prompt": ids,
            "max_tokens": output_tokens,
            "temperature": 0,
            "ignore_eos": True,
            "logprobs": 0,
        }
        return self.send("/v1/completions", body | {"vllm_xargs": xargs})

    def complete(self, ids, output_tokens=8, xargs=None):
        response = self.begin(ids, output_tokens, xargs).getresponse()
        answer = json.load(response)
        assert response.status == 200, answer
        choice, cached = answer["choices"][0], answer["usage"]["prompt_tokens_details"]["cached_tokens"]
        return Reply(choice["text"], choice["logprobs"]["token_logprobs"], cached, time.monotonic())

    def later(self, *arguments):
        return self.threads.submit(self.complete, *arguments)

    def metric(self, name, label=""):
        pattern = rf"^{name}(?:{{.*{label}.*}})? (\S+)$"
        values = re.findall(pattern, server.get(self.port, "/metrics"), re.MULTILINE)
        assert values, f"/metrics has no {name}"
        return sum(map(float, values))

    def await_metric(self, name, value):
        wait_for(lambda: self.metric(name) == value, f"{name} to be {value}")

    def await_idle(self):
        for name in ("vllm:num_requests_waiting", "vllm:num_requests_running", "cascade:tier2_waiting"):
            self.await_metric(name, 0)

    def empty_hbm(self, and_dram=False):
        """vLLM refuses while any block is held, so this also shows that none has leaked."""
        path = f"/reset_prefix_cache?reset_external={and_dram}"
        wait_for(lambda: json.load(self.send(path).getresponse())["success"], "every block to be free")


def wait_for(condition, what):
    deadline_s = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline_s, f"timed out waiting for {what}"
        time.sleep(0.05)


@contextmanager
def stock_server(folder, flags=()):
    flags = ["--dtype=float32", f"--num-gpu-blocks-override={HBM_BLOCKS + 1}", *flags]
    config = server.ServerConfig(python=str(PYTHON), model=SMALL_MODEL, context_tokens=700, flags=flags)
    with (
        mock.patch.dict(os.environ, VLLM_SERVER_DEV_MODE="1"),  # for /reset_prefix_cache
        server.running(config, EngineConfig(token_budget=64, max_seqs=8), [], folder / "vllm.log") as port,
    ):
        yield Client(port)


def cascade_server(folder, connector=None, policy=("policy=cascade",), **connector_config):
    settings = PluginSettings(
        policy=to_config(resolve("config", list(policy))).policy,
        classes={"urgent": ClassSlo(ttft_s=300, tpot_s=1), "relaxed": ClassSlo(ttft_s=80_000, tpot_s=1)},
        default_class="relaxed",
        estimator=EstimatorSettings(
            coefficients=(0, 0, 1e-3, 0, 0, 0),
            token_budget=64,
            max_decodes=7,
            max_context_tokens=0,
            guardband=1,
        ),
        kv_bytes_per_token=_TOKEN_BYTES,
        dram=_LINK,
        nvme=_LINK,
    )
    write_json(folder / "scheduler.json", settings)
    flags = [
        f"--scheduler-cls=cascade.serving.{'AsyncScheduler' if uses_gpu() else 'Scheduler'}",
        f"--additional-config={json.dumps({'cascade': str(folder / 'scheduler.json')})}",
    ]
    if connector:
        transfer = {
            "kv_connector": connector,
            "kv_connector_module_path": "cascade.serving",
            "kv_role": "kv_both",
            "kv_connector_extra_config": connector_config,
        }
        flags.append(f"--kv-transfer-config={json.dumps(transfer)}")
    return stock_server(folder, flags)
