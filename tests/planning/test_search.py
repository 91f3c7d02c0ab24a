"""The searches, on clusters whose answer is known in closed form."""

import pytest

from cascade.planning import search
from cascade.planning.search import (
    CapacityRule,
    capacity,
    fewest_passing,
    highest_passing,
    highest_passing_far,
    matched_point,
)

RULE = CapacityRule(attainment=0.9, ttft_p99_s=60, tolerance=0.01, all_traces=False)


@pytest.mark.parametrize(("demand", "instances"), [(0.2, 1), (4.7, 8), (30.1, 50)])
def test_the_matched_point_keeps_the_rate_near_the_recorded_one(demand, instances):
    def probe(count, speedup):
        return {"violation_rate": min(demand * speedup / count, 1)}

    point = matched_point(probe, 9, 0.6)
    assert point.instances == instances
    assert probe(point.instances, point.speedup)["violation_rate"] == pytest.approx(0.6, abs=0.01)


def test_an_slo_that_nothing_meets_ends_the_search():
    assert matched_point(lambda *_: {"violation_rate": 1.0}, 9, 0.6).instances < 2048


def test_capacity_with_and_without_shedding():
    def probe(_, speedup):
        return {"worst_bin_attainment": 2.7 / speedup, "ttft_p99_s": 100 * speedup}

    assert 0.6 / 1.01 <= capacity(probe, 1, RULE, shedding=False) <= 0.6
    assert 3 / 1.01 <= capacity(probe, 1, RULE, shedding=True) <= 3


def test_no_rate_may_meet_the_rule():
    assert capacity(lambda *_: {"worst_bin_attainment": 0.5}, 1, RULE, shedding=False) is None


@pytest.mark.parametrize("guess", [1, 9, 100, 5000])
@pytest.mark.parametrize("needed", [1, 2, 9, 10, 77, 1024, 1025])
def test_the_fewest_instances_are_found_from_any_guess(guess, needed):
    tried = []

    def passes(count):
        tried.append(count)
        return count >= needed

    assert fewest_passing(passes, guess, 1024, 1) == (needed if needed <= 1024 else None)
    assert 1 <= min(tried) <= max(tried) <= 1024
    assert len(tried) == len(set(tried)) <= (2 if guess == needed else 20)


@pytest.mark.parametrize(("limit", "tries"), [(0, 6), (0.02, 14), (0.8, 8), (1.9, 10), (500, 16), (1e9, 7)])
def test_growing_strides_find_the_pipelines_rate_in_few_tries(limit, tries):
    tried = []
    found = highest_passing_far(lambda rate: tried.append(rate) or rate <= limit, 0.01)
    assert found == pytest.approx(highest_passing(lambda rate: rate <= limit, 0.01))
    assert len(tried) <= tries


@pytest.mark.parametrize(("answer", "most_probes"), [(2.0, 1), (2.05, 3), (1.8, 6), (9.0, 14)])
def test_a_matched_point_is_found_from_a_near_one(answer, most_probes):
    tried = []

    def probe(instances, speedup):
        tried.append(instances)
        return {"violation_rate": min(0.6 * (speedup / answer) ** 5, 1)}

    point = search.matched_near(probe, search.OperatingPoint(3, 2.0), 0.6)
    assert len(tried) <= most_probes
    assert probe(point.instances, point.speedup)["violation_rate"] == pytest.approx(0.6, abs=0.01)
    assert set(tried) == {3}
