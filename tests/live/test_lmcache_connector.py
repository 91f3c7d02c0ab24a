import json
import os
import socket
import subprocess
from contextlib import contextmanager, suppress

import pytest

from cascade.live import server
from support.restores import abort_restores, assert_restores
from support.served import PYTHON, cascade_server, wait_for


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def memory_status(http_port):
    with suppress(OSError):
        return json.loads(server.get(http_port, "/status")).get("storage_manager", {}).get("l1_manager")


@contextmanager
def lmcache_server(folder, port, http_port):
    command = [
        *(PYTHON, "-m", "lmcache.cli.main", "server", "--host=127.0.0.1", f"--port={port}"),
        *("--http-host=127.0.0.1", f"--http-port={http_port}", "--disable-observability", "--chunk-size=64"),
        *("--l1-size-gb=0.25", "--no-l1-use-lazy", "--eviction-policy=LRU", "--supported-transfer-mode=auto"),
    ]
    quiet = {"LMCACHE_TRACK_USAGE": "false", "DO_NOT_TRACK": "1", "VLLM_NO_USAGE_STATS": "1"}
    with (folder / "lmcache.log").open("wb") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | quiet)
        try:
            yield
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(20)
            process.kill()


@pytest.fixture(scope="module")
def http_port():
    return free_port()


@pytest.fixture(scope="module")
def client(stock, requests, http_port, tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("lmcache"), free_port()
    address = {"lmcache.mp.host": "tcp://127.0.0.1", "lmcache.mp.port": port}
    with (
        lmcache_server(folder, port, http_port),
        cascade_server(folder, "BudgetLMCacheConnector", **address) as client,
    ):
        assert client.complete(*requests["stored"]).cached_tokens == 0
        wait_for(lambda: memory_status(http_port)["total_object_count"] >= 5, "LMCache to store the prompt")
        yield client


@pytest.mark.parametrize(
    ("blocks", "tokens", "decision"), [(20, 320, "all"), (11, 128, "part"), (3, 0, "none")]
)
def test_it_restores_the_chunks_that_the_budget_affords_and_unlocks_the_rest(
    client, http_port, requests, stock, blocks, tokens, decision
):
    client.empty_hbm()
    assert_restores(client, requests["stored"], stock["stored"], blocks, tokens, decision)
    wait_for(lambda: memory_status(http_port)["read_locked_count"] == 0, "LMCache's locks to be released")


def test_restores_are_aborted_at_every_stage(client, requests, stock):
    abort_restores(client, requests["stored"], and_dram=False)
    assert_restores(client, requests["stored"], stock["stored"], 20, 320, "all")


def test_preempted_decodes_resume_with_the_same_text(client, requests, stock):
    replies = {name: client.later(*requests[name]) for name in ("grows", "grows too")}
    for name, reply in replies.items():
        reply.result().assert_same_as(stock[name])
    assert client.metric("vllm:num_preemptions_total") > 0
