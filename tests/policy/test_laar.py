"""LAAR's cost and the five routers, on numbers worked by hand."""

from collections import Counter
from dataclasses import replace

import pytest

from cascade.policy.laar import RANKS, Candidate, cost_s, latency_s, load_aware_score, pick

IDLE = Candidate(
    success=0.5,
    s_per_token=0.001,
    tokens=1000,
    tokens_in_flight=0,
    requests_in_flight=0,
    waiting=0,
    tries=0,
    holds_session=False,
)


def like(**changes):
    return replace(IDLE, **changes)


def picks(router, *candidates):
    """Every candidate that some draw gives."""
    return {pick(router, candidates, draw / 12) for draw in range(12)}


def test_the_cost_is_latency_over_success_and_load_is_in_tokens():
    busy = like(tokens_in_flight=2000)
    assert latency_s(busy, 0.7) == pytest.approx(2.4)
    assert cost_s(busy, 0.7) == pytest.approx(4.8)


def test_laar_prefers_a_slower_model_only_if_it_is_right_often_enough():
    assert picks("laar", IDLE, like(s_per_token=0.0015, success=0.76)) == {1}
    assert picks("laar", IDLE, like(s_per_token=0.0015, success=0.74)) == {0}


def test_laar_leaves_the_better_model_once_its_load_outweighs_it():
    """Twice the success is worth α·R = T, so R = 1,429 tokens at the default α."""
    assert picks("laar", like(success=1, tokens_in_flight=1428), IDLE) == {0}
    assert picks("laar", like(success=1, tokens_in_flight=1429), IDLE) == {1}
    assert pick("laar", [like(success=1, tokens_in_flight=10**6), IDLE], 0, alpha=0) == 0


@pytest.mark.parametrize("router", ["laar", "fastest_untried"])
def test_every_model_is_tried_before_any_is_tried_again(router):
    candidates = [like(s_per_token=1e3, success=1e-9), like(s_per_token=1e-6), IDLE]
    order = []
    for _ in range(6):
        order.append(best := pick(router, candidates, 0))
        candidates[best] = replace(candidates[best], tries=candidates[best].tries + 1)
    assert order == [1, 2, 0, 1, 2, 0]


def test_fastest_untried_sees_load_but_not_success():
    assert picks("fastest_untried", like(success=1), like(s_per_token=0.0009, success=0.01)) == {1}
    assert picks("fastest_untried", IDLE, like(s_per_token=0.0009, tokens_in_flight=200)) == {0}


@pytest.mark.parametrize(("waiting", "score"), [(0, 0.5), (32, 0.375), (128, 0), (500, 0)])
def test_the_load_aware_score_is_llm_ds(waiting, score):
    assert load_aware_score(waiting) == score


def test_load_aware_sees_only_the_queue_up_to_its_threshold():
    assert picks("load_aware", like(waiting=1), like(requests_in_flight=50, tries=3), IDLE) == {1, 2}
    assert picks("load_aware", like(waiting=128), like(waiting=500)) == {0, 1}


def test_session_affinity_returns_to_a_model_that_failed_and_is_random_with_no_session():
    assert picks("session_affinity", IDLE, like(holds_session=True, tries=9, waiting=99)) == {1}
    assert picks("session_affinity", IDLE, like(waiting=99)) == {0, 1}


def test_least_in_flight_counts_requests_and_not_tokens_or_tries():
    fewer = like(requests_in_flight=1, tokens_in_flight=10**6, tries=2)
    assert picks("least_in_flight", like(requests_in_flight=2), fewer) == {1}


@pytest.mark.parametrize("router", RANKS)
def test_ties_are_shared_evenly(router):
    assert Counter(pick(router, [IDLE] * 3, (draw + 0.5) / 12) for draw in range(12)) == {0: 4, 1: 4, 2: 4}
