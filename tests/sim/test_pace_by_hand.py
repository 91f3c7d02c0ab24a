"""Pacing by the estimator, gathering, headroom and routing by load, on cases worked out by hand.

A token takes 1 ms, and a usual step has 100.
"""

import pytest

from support import cases
from support.cases import Req

PACED = {"reserved_share": 0, "max_token_budget": 4096, "tpot_share": 1.0}
PACED |= {"gather_share": 0.25, "tier2_headroom": 0.04, "route_by_load": True}
NO_GATHERING = {"gather_share": 0}


def run_case(trace, policy, **sections):
    return cases.run_case(trace, "edf_demote", policy=PACED | policy, **sections)


def test_with_no_decode_a_step_takes_its_most_tokens():
    instance = run_case([Req(0, 1000)], policy={"max_token_budget": 400})[1]
    assert instance.steps == 3


def test_a_step_grows_only_by_the_slack_that_decodes_have_saved():
    # The decode starts at 10 ms, with 150.1 ms a token. After two steps of 1 ms it has 448.3 ms for the third.
    trace = [Req(0, 10, 6), Req(0.0115, 447 + 149 + 30)]
    requests, instance = run_case(trace, tpot_slo_s=0.1501, policy=NO_GATHERING)
    assert (requests.ttft_ms[1], instance.steps) == (0.5 + 448 + 150 + 31, 6)


def test_a_step_never_shrinks_below_the_usual_budget():
    trace = [Req(0, 10, 9), Req(0.0095, 198)]
    requests, _ = run_case(trace, tpot_slo_s=0.001, policy=NO_GATHERING)
    assert requests.ttft_ms[1] == 0.5 + 200


@pytest.mark.parametrize(("share", "first_token_ms"), [(0, [26, 47]), (0.25, [82, 82])])
def test_prefills_gather_for_a_share_of_the_tightest_target(share, first_token_ms):
    # The first prefill ends at 10 ms, so the next may start at the first step after 60.5.
    trace = [Req(0, 10, 200, slo_s=0.202), Req(0.0145, 10), Req(0.0355, 10)]
    requests, _ = run_case(trace, policy={"gather_share": share})
    assert (1e3 * requests.first_token_s[1:]).round(6).tolist() == first_token_ms


@pytest.mark.parametrize(("headroom", "ttft_ms"), [(0, 25 + 2 * 99 + 12 - 100), (0.6, 12)])
def test_tier_2_leaves_the_last_slot_to_the_next_arrival(headroom, ttft_ms):
    trace = [Req(0, 10, 500), Req(0, 15, 100, slo_s=0.001), Req(0.1, 11)]
    policy = NO_GATHERING | {"tier2_headroom": headroom}
    requests, _ = run_case(trace, engine={"max_seqs": 2}, policy=policy)
    assert requests.ttft_ms[2] == pytest.approx(ttft_ms, abs=1.01)


@pytest.mark.parametrize(("by_load", "instances"), [(False, [0, 1, 0]), (True, [0, 1, 1])])
def test_the_router_avoids_the_instance_whose_hbm_is_full(by_load, instances):
    trace = [Req(0, 800, 100), Req(0.7, 16, 200), Req(0.85, 100)]
    sections = {
        "cluster": {"instances": 2},
        "memory": {"hbm_tokens": 1024},
        "policy": {"route_by_load": by_load},
    }
    assert run_case(trace, **sections)[0].instance.tolist() == instances
