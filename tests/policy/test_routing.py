"""Each router of one model's instances, on cases worked out by hand."""

from collections import Counter
from dataclasses import dataclass

import pytest

from cascade.policy import routing
from cascade.policy.routing import ROUTERS, Extremes, Query


@dataclass
class Instance:
    eligible: bool = True
    key: int = 0
    requests: int = 0
    waiting: int = 0
    kv_usage: float = 0.0
    pending_tokens: int = 0
    active_tokens: int = 0
    shared_tokens: int = 0
    hbm_tokens: int = 0
    dram_tokens: int = 0
    nvme_tokens: int = 0
    slots: int = 8
    token_budget: int = 500
    capacity_tokens: int = 10_000


def query(tokens=1000, session=0, draw=0, first=0, **rest):
    return Query(tokens, session, draw, first, **rest)


def pick(router, *instances, **fields):
    for key, instance in enumerate(instances):
        instance.key = key
    return routing.pick(ROUTERS.index(router), instances, query(**fields))


def idle(count):
    return [Instance() for _ in range(count)]


def test_each_name_has_its_code():
    assert [getattr(routing, name.upper()) for name in ROUTERS] == list(range(len(ROUTERS)))


@pytest.mark.parametrize("router", ROUTERS)
def test_only_an_eligible_instance_is_picked(router):
    best = Instance(eligible=False, hbm_tokens=1000)
    worst = Instance(requests=99, waiting=99, kv_usage=1, pending_tokens=9999, active_tokens=9999)
    assert {pick(router, best, worst, session=n, draw=n, first=n) for n in range(20)} == {1}
    assert pick(router, best) == pick(router) == -1


@pytest.mark.parametrize("router", sorted(set(ROUTERS) - {"random", "llm_d", "session"}))
def test_tied_instances_take_turns(router):
    assert [pick(router, *idle(3), first=first) for first in range(5)] == [0, 1, 2, 0, 1]


@pytest.mark.parametrize("router", ["random", "llm_d"])
def test_tied_instances_are_drawn_evenly(router):
    """Each count has a mean of 1,000 and a standard deviation of 27."""
    counts = Counter(pick(router, *idle(4), draw=draw) for draw in range(4000))
    assert all(900 < counts[index] < 1100 for index in range(4))


def test_round_robin_and_random_ignore_load_and_hits():
    uneven = Instance(requests=50, pending_tokens=9999), Instance(hbm_tokens=1000)
    assert [pick("round_robin", *uneven, first=first) for first in range(4)] == [0, 1, 0, 1]
    assert all(pick("random", *uneven, draw=n) == pick("random", *idle(2), draw=n) for n in range(20))


def test_least_requests_counts_requests_alone():
    few = Instance(requests=2, waiting=2, pending_tokens=9999)
    assert pick("least_requests", Instance(requests=3, hbm_tokens=1000), few, Instance(requests=4)) == 1


def test_prefill_load_weighs_tokens_and_cache_aware_multiplies_them_by_the_batch():
    """To prefill: 300 + 200 = 500, 1,000 and 100 + 600 = 700. Times the batch: 2,500, 2,000 and 2,100."""
    instances = (
        Instance(requests=4, pending_tokens=300, hbm_tokens=800),
        Instance(requests=1, dram_tokens=1000),
        Instance(requests=2, pending_tokens=100, hbm_tokens=400),
    )
    tokens = [routing.prefill_load(each, query()) for each in instances]
    assert tokens == [500, 1000, 700]
    assert list(map(routing.cache_aware, tokens, (4, 1, 2))) == [2500, 2000, 2100]
    assert (pick("prefill_load", *instances), pick("cache_aware", *instances)) == (0, 1)


def test_by_load_squares_the_scarcer_of_slots_and_hbm():
    short_of_slots = Instance(requests=5, hbm_tokens=500)  # (500 + 500) × (6/8)²
    short_of_hbm = Instance(kv_usage=0.4)  # (1,000 + 500) × (0.4 + 0.1)²
    instances = short_of_slots, short_of_hbm
    assert [routing.by_load(each, query()) for each in instances] == [562.5, 375]
    assert routing.pick(routing.BY_LOAD, instances, query()) == 1


def test_cache_first_weighs_an_uncached_token_as_ten_pending_ones():
    busy = Instance(pending_tokens=3000, active_tokens=10_000, hbm_tokens=900)  # 3,000 + 10 × 100 + 3,000
    pooled = Instance(dram_tokens=200, nvme_tokens=400)  # 10 × (1,000 − 150 − 100)
    assert [routing.cache_first(each, query()) for each in (busy, pooled)] == [7000, 7500]
    assert (pick("cache_first", busy, pooled), pick("dynamo", busy, pooled)) == (0, 1)


def test_a_session_stays_whatever_the_load_and_moves_only_when_its_instance_goes():
    def homes(instances, **fields):
        return [pick("session", *instances, session=session, **fields) for session in range(2000)]

    before = homes(idle(4))
    assert all(430 < count < 570 for count in Counter(before).values())  # 500, give or take 19
    assert homes([Instance(requests=99), *idle(3)], draw=7, first=3) == before
    after = homes([Instance(eligible=False), *idle(3)])
    moves = {(old, new) for old, new in zip(before, after, strict=True) if old != new}
    assert moves == {(0, 1), (0, 2), (0, 3)}


def test_llm_d_adds_the_queue_the_free_cache_and_the_match_by_2_2_and_3():
    instances = (
        Instance(waiting=4, kv_usage=0.5, hbm_tokens=1024),  # 0 + 1 + 3
        Instance(waiting=0, kv_usage=0.25),  # 2 + 1.5 + 0
        Instance(waiting=1, kv_usage=0.25, hbm_tokens=512),  # 1.5 + 1.5 + 1.5
    )
    extremes = Extremes(0, 4, 0, 0, 1024)
    assert [-routing.llm_d(each, query(1024), extremes) for each in instances] == [4, 3.5, 4.5]
    assert pick("llm_d", *instances, tokens=1024) == 2


def test_llm_d_scales_the_queue_between_the_eligible_extremes():
    """One waiting request costs all of 2 points, against a match worth 1.5, until a longer queue makes it 0.5."""
    pair = Instance(waiting=1, hbm_tokens=512), Instance()
    assert pick("llm_d", *pair, Instance(waiting=4, eligible=False), tokens=1024) == 1
    assert pick("llm_d", *pair, Instance(waiting=4), tokens=1024) == 0


@pytest.mark.parametrize(
    ("tokens", "hbm_tokens", "share"),
    [(63, 63, 0), (300, 127, 1 / 4), (300, 256, 1), (262_144, 65_536, 1 / 2), (262_144, 200_000, 1)],
)
def test_llm_d_matches_whole_blocks_of_the_first_131072_tokens(tokens, hbm_tokens, share):
    equal_queues = Extremes(3, 3, 0, 0, hbm_tokens)
    score = -routing.llm_d(Instance(waiting=3, hbm_tokens=hbm_tokens), query(tokens), equal_queues)
    assert score == 2 + 2 + 3 * share


def test_dynamo_adds_the_prefill_that_each_tier_leaves_to_the_decode_load():
    instances = (
        Instance(hbm_tokens=1000, active_tokens=700),  # 0 + 1,700
        Instance(hbm_tokens=200, dram_tokens=400, nvme_tokens=400, active_tokens=200),  # 800 − 400 + 1,200
        Instance(pending_tokens=100, active_tokens=100),  # 1,100 + 1,100
    )
    assert [routing.dynamo(each, query()) for each in instances] == [1700, 1600, 2200]
    assert (pick("dynamo", *instances), pick("dynamo", *instances, prefills=False)) == (1, 2)
    assert routing.dynamo(Instance(hbm_tokens=1000, active_tokens=700, shared_tokens=640), query()) == 1060


@pytest.mark.parametrize(
    ("hbm_tokens", "requests", "least_requests", "takes_the_match"),
    [
        (301, 10, 0, True),
        (300, 10, 0, False),  # not over 0.3 of the prompt
        (900, 64, 0, True),
        (900, 65, 0, False),  # over 64 apart, and over 1.5 times
        (900, 300, 200, True),
        (900, 301, 200, False),
    ],
)
def test_sglang_takes_the_longest_match_unless_it_is_short_or_the_load_is_uneven(
    hbm_tokens, requests, least_requests, takes_the_match
):
    instances = (
        Instance(requests=least_requests + 1, hbm_tokens=hbm_tokens - 1),
        Instance(requests=requests, hbm_tokens=hbm_tokens),
        Instance(requests=least_requests),
        Instance(eligible=False, requests=9999, hbm_tokens=1000),
    )
    assert pick("sglang", *instances) == (1 if takes_the_match else 2)
