"""Policies that keep state or correct themselves, in real servers."""

import json
import time
from http import HTTPStatus

import pytest

from support.served import cascade_server, prompt, wait_for

FLOOD, TOKENS = 24, 128


def served_while_the_quiet_tenant_waits(client):
    """Count the flood's replies between a quiet tenant's request and its first token, which is its only one."""
    flood = [client.later(prompt(f"flood {n}", TOKENS), 1, {"tenant": "flood"}) for n in range(FLOOD)]
    wait_for(lambda: client.metric("vllm:num_requests_waiting") >= FLOOD - 4, "the flood to queue")
    sent_s = time.monotonic()
    quiet = client.complete(prompt("quiet", TOKENS), 1, {"tenant": "quiet"})
    return sum(sent_s < reply.result().ended_s < quiet.ended_s for reply in flood)


@pytest.fixture(scope="module")
def fcfs(tmp_path_factory):
    """First come, first served, but for one tenant that it refuses."""
    folder = tmp_path_factory.mktemp("fcfs")
    (folder / "door.py").write_text("def admit(request, budget_s):\n    return request.tenant != 'barred'\n")
    with cascade_server(folder, policy=["policy=fcfs", f"policy.path={folder / 'door.py'}"]) as client:
        yield client


def test_vtc_serves_a_quiet_tenant_ahead_of_a_flood_and_fcfs_does_not(fcfs, tmp_path):
    assert served_while_the_quiet_tenant_waits(fcfs) >= FLOOD // 2
    with cascade_server(tmp_path, policy=["policy=vtc"]) as vtc:
        assert served_while_the_quiet_tenant_waits(vtc) <= 3
    assert "vtc.py gives order, on_arrival" in (tmp_path / "vllm.log").read_text()


def test_a_refused_request_gets_503_and_the_server_serves_on(fcfs):
    response = fcfs.begin(prompt("barred", 20), 4, {"tenant": "barred"}).getresponse()
    assert response.status == HTTPStatus.SERVICE_UNAVAILABLE
    assert "did not admit" in json.load(response)["error"]["message"]
    assert fcfs.metric("cascade:refusals_total") == 1
    fcfs.complete(prompt("welcome", 20), 4)
    fcfs.await_idle()


def test_cascade_plus_gives_the_replies_of_stock_vllm_and_lets_go_of_what_it_keeps(requests, stock, tmp_path):
    with cascade_server(tmp_path, policy=["policy=cascade_plus"]) as client:
        # The tighter its target, the longer a prompt is kept.
        replies = {name: client.later(*each, {"ttft_slo_s": 0.001}) for name, each in requests.items()}
        for name, reply in replies.items():
            reply.result().assert_same_as(stock[name])
        client.await_idle()
        assert client.metric("vllm:kv_cache_usage_perc") > 0
        client.empty_hbm()
