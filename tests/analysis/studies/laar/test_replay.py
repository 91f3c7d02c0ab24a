"""Retries through simulated instances, worked out by hand."""

import numpy as np
import pytest

from analysis.studies.laar.metrics import by_request
from analysis.studies.laar.replay import Rules, replay
from support.cases import Req, make_config, run_case
from support.lookups import fleet, query


def attempts(cluster, router, arrivals_s=(0.0,), requests=1, policy="fcfs", slo_s=np.inf, limit=4):
    rules = Rules(router, make_config(policy).policy, limit, 0.7, 0, slo_s)
    log = replay(cluster, rules, [query(number) for number in range(requests)], arrivals_s)
    return log.assign(ms=(1e3 * log.latency_s).round(6))


def path(log):
    return list(zip(log.model, log.ms, strict=True))


def test_laar_moves_on_after_a_failure_and_a_repeat_hits_the_prefix():
    assert path(attempts(fleet([], [0]), "laar")) == [("fast", 67), ("slow", 201)]
    assert path(attempts(fleet([], []), "laar")) == [("fast", 67), ("slow", 201), ("fast", 3), ("slow", 9)]


def test_laar_starts_with_the_slow_model_when_the_fast_one_is_unlikely():
    unlikely = fleet([0], [0], fast_logit=-2)
    assert path(attempts(unlikely, "laar")) == path(attempts(unlikely, "joint")) == [("slow", 201)]
    assert path(attempts(unlikely, "fastest_untried")) == [("fast", 67)]


def test_session_affinity_repeats_its_failure():
    log = attempts(fleet([], []), "session_affinity", requests=8)
    assert (log.groupby("request_id").model.nunique() == 1).all()
    assert log.model.nunique() == 2


def test_a_choice_among_equals_is_marked_as_a_tie():
    wrong = fleet([], [])
    assert attempts(wrong, "load_aware").tied.tolist() == [2] * 4  # nothing waits
    assert attempts(wrong, "session_affinity").tied.tolist() == [2, 1, 1, 1]
    assert attempts(wrong, "laar").tied.tolist() == [1] * 4


def test_the_random_router_ignores_its_failures():
    log = attempts(fleet([], []), "random", requests=8, limit=2)
    assert (log.tied == 2).all()
    assert set(log.groupby("request_id").model.nunique()) == {1, 2}


def test_laar_counts_the_tokens_in_flight():
    # 1 + 0.7 × 3 is the first cost on the fast model above the slow one's 3.
    log = attempts(fleet(range(8), range(8)), "laar", [0.0] * 4, 4).sort_values("request_id")
    assert log.model.tolist() == ["fast", "fast", "fast", "slow"]


def test_a_closed_loop_sends_the_next_request_when_one_ends():
    assert path(attempts(fleet(range(8), []), "laar", requests=3)) == [("fast", 67)] * 3


@pytest.mark.parametrize("policy", ["fcfs", "cascade"])
def test_stepping_from_outside_gives_the_times_of_a_whole_trace(policy):
    arrivals_s = np.random.default_rng(0).uniform(0, 0.3, 8).round(4)
    arrivals_s.sort()
    one = fleet(range(8), [])
    log = attempts(one._replace(models=one.models[:1]), "laar", arrivals_s, 8, policy, slo_s=0.152)
    whole, _ = run_case([Req(arrival_s, 65, 3, slo_s=0.15) for arrival_s in arrivals_s], policy)
    assert by_request(log).ttca_s.to_numpy() == pytest.approx(whole.finish_s - arrivals_s)


def test_joint_repeats_where_the_prefix_is_cached_and_cheapest():
    assert path(attempts(fleet([], []), "joint")) == [("fast", 67), ("slow", 201), ("fast", 3), ("fast", 3)]


def test_a_retry_with_an_inherited_budget_is_more_urgent():
    # Request 0 fails while newer ones wait, whose deadlines lie between its first and a fresh one.
    alone = fleet([], [])
    alone = alone._replace(models=alone.models[:1])

    def retry_ms(router):
        log = attempts(alone, router, np.arange(8) / 100, 8, "cascade", slo_s=0.9, limit=2)
        return log.set_index(["request_id", "attempt"]).ms[0, 2]

    assert retry_ms("joint") < retry_ms("joint_fresh_budget")
