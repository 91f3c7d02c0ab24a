"""Async scheduling, the API server and prefix caching, in cases worked out by hand. A token takes 1 ms."""

import pytest

from support.cases import Req, run_case

ASYNC = {"async_scheduling": True}


def test_async_scheduling_costs_a_lone_request_nothing():
    requests, _ = run_case([Req(0, 250, 5)], engine=ASYNC)
    assert (requests.ttft_ms[0], requests.finish_ms[0]) == (250, 254)


@pytest.mark.parametrize(("engine", "ttft_ms"), [({}, 11.5), (ASYNC, 12.5)])
def test_an_arrival_misses_the_step_that_is_already_planned(engine, ttft_ms):
    """It comes half way through a decode step of 1 ms, and its own step takes 11."""
    requests, _ = run_case([Req(0, 10, 50), Req(0.0205, 10)], engine=engine)
    assert requests.ttft_ms[1] == ttft_ms
    assert requests.prefill_ms[1] == 11


@pytest.mark.parametrize(("engine", "ttft_ms"), [({}, 22 + 11), (ASYNC, 23 + 11)])
def test_a_slot_comes_free_a_step_late(engine, ttft_ms):
    """The first request ends at 22 ms. The step from then on was planned while it still had its slot."""
    requests, _ = run_case([Req(0, 10, 2), Req(0, 10, 50), Req(0, 10)], engine=engine | {"max_seqs": 2})
    assert requests.finish_ms[0] == 22
    assert requests.ttft_ms[2] == ttft_ms


def test_a_request_that_is_preempted_with_its_last_token_in_flight_still_ends():
    """Each holds one of two blocks. The first needs another while their prefills run."""
    requests, instance = run_case([Req(0, 16, 3), Req(0, 10)], engine=ASYNC, memory={"hbm_tokens": 32})
    assert requests.preemptions.tolist() == [0, 1]
    assert requests.finish_ms.tolist() == [28, 26]
    assert instance.steps == 3


def test_the_api_server_takes_requests_in_turn():
    """Each takes it 10 ms + 1 ms a token, so they reach the scheduler at 30 and 70 ms."""
    system = {"api_request_s": 0.01, "api_token_s": 0.001}
    requests, _ = run_case([Req(0, 20), Req(0, 30)], system=system)
    assert requests.ttft_ms.tolist() == [50, 100]
    assert requests.queue_ms.tolist() == [0, 30]
    assert requests.prefill_ms.tolist() == [50, 70]


def test_the_router_counts_requests_that_are_still_in_an_api_server():
    requests, _ = run_case([Req(0, 20), Req(0, 20)], system={"api_request_s": 0.01}, cluster={"instances": 2})
    assert requests.instance.tolist() == [0, 1]
    assert requests.ttft_ms.tolist() == [30, 30]


@pytest.mark.parametrize(
    ("prefix_caching", "dram_gb", "cached_tokens", "ttft_ms"),
    [(True, 0, 32, 8), (False, 0, 0, 40), (False, 1, 32, 1 + 4 + 8)],
)
def test_without_prefix_caching_only_a_pool_gives_hits(prefix_caching, dram_gb, cached_tokens, ttft_ms):
    twins = [Req(0, 40, ids=(1, 2)), Req(1, 40, ids=(1, 2))]
    requests, _ = run_case(twins, engine={"prefix_caching": prefix_caching}, memory={"dram_gb": dram_gb})
    assert (requests.cached_tokens[1], requests.ttft_ms[1]) == (cached_tokens, ttft_ms)
