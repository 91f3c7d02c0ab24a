import math
import time

import pytest

from support.served import cascade_server, prompt

URGENT = {"slo_class": "urgent"}


@pytest.fixture(scope="module")
def server(stock, tmp_path_factory):
    with cascade_server(tmp_path_factory.mktemp("plugin")) as client:
        yield client


@pytest.fixture
def client(server):
    server.await_idle()
    server.empty_hbm()
    return server


def start_long_prefill(client, requests):
    reply = client.later(*requests["long"])
    client.await_metric("vllm:num_requests_running", 1)
    return reply


def test_an_urgent_request_overtakes_a_prefill_which_keeps_its_blocks(client, requests, stock):
    overtakes, preemptions = (
        client.metric("cascade:overtakes_total"),
        client.metric("vllm:num_preemptions_total"),
    )
    long = start_long_prefill(client, requests)
    short = client.complete(*requests["short"], URGENT)
    assert short.ended_s < long.result().ended_s
    assert client.metric("cascade:overtakes_total") == overtakes + 1
    assert client.metric("vllm:num_preemptions_total") == preemptions
    short.assert_same_as(stock["short"])
    long.result().assert_same_as(stock["long"])


def test_an_urgent_request_evicts_a_prefill_with_a_larger_budget(client, requests, stock):
    before = client.metric("cascade:preemptions_total", "prefill")
    long = start_long_prefill(client, requests)
    middle = client.complete(*requests["middle"], URGENT)
    assert middle.ended_s < long.result().ended_s
    assert client.metric("cascade:preemptions_total", "prefill") == before + 1
    middle.assert_same_as(stock["middle"])
    long.result().assert_same_as(stock["long"])


def test_decodes_that_outgrow_hbm_are_preempted_and_resume(client, requests, stock):
    before = client.metric("cascade:preemptions_total", "decode")
    replies = {name: client.later(*requests[name]) for name in ("grows", "grows too")}
    for name, reply in replies.items():
        reply.result().assert_same_as(stock[name])
    assert client.metric("cascade:preemptions_total", "decode") > before


def test_a_hopeless_request_waits_in_tier_2_and_is_served(client, requests, stock):
    demotions = client.metric("cascade:demotions_total")
    without_budget = client.metric("cascade:budget_seconds_bucket", 'le="0.0"')
    long = start_long_prefill(client, requests)
    hopeless = client.later(*requests["middle"], {"ttft_slo_s": 0.001})
    client.await_metric("cascade:tier2_waiting", 1)
    hopeless.result().assert_same_as(stock["middle"])
    assert long.result().ended_s < hopeless.result().ended_s
    assert client.metric("cascade:demotions_total") == demotions + 1
    assert client.metric("cascade:budget_seconds_bucket", 'le="0.0"') == without_budget + 1


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *(("ttft_slo_s", each) for each in ("fast", "2", [1], math.nan, math.inf, -1, 0, 1e300, 2**63)),
        *(("slo_class", each) for each in ("gold", "", 3, math.nan, ["urgent"], "x" * 1000)),
    ],
    ids=lambda value: repr(value)[:12],
)
def test_a_bad_value_gets_the_default_class_and_is_counted(server, key, value):
    invalid = server.metric("cascade:invalid_requests_total", key)
    server.complete(prompt("bad", 4), 1, URGENT | {key: value})
    assert server.metric("cascade:invalid_requests_total", key) == invalid + 1
    assert server.metric("cascade:budget_seconds_count", "relaxed") >= invalid + 1


@pytest.mark.parametrize(
    "xargs", [{"ttft_slo_s": None}, {"ttft_slo_s": {}}, {"ttft_slo_s": 10**400}, [], "urgent"]
)
def test_what_vllm_itself_refuses_leaves_the_server_up(server, xargs):
    server.begin(prompt("bad", 4), 1, xargs).getresponse().read()
    server.complete(prompt("good", 4), 1)


def test_requests_are_aborted_in_every_state(client, requests, stock):
    decoding = client.begin(prompt("decoding", 16), 600)
    client.await_metric("vllm:num_requests_running", 1)
    overtaken = client.begin(prompt("overtaken", 340), 600)
    client.await_metric("vllm:num_requests_running", 2)
    prefilling = client.begin(prompt("prefilling", 260), 400, URGENT)
    tier1 = client.begin(prompt("tier 1", 600), 8)
    tier2 = client.begin(prompt("tier 2", 600), 8, {"ttft_slo_s": 0.001})
    client.await_metric("cascade:tier2_waiting", 1)
    for connection in (overtaken, tier2, tier1, prefilling, decoding):
        connection.close()
        time.sleep(0.02)
    client.await_idle()
    client.empty_hbm()
    client.complete(*requests["short"]).assert_same_as(stock["short"])
