"""What every policy shares. A step takes 1 ms a token, and holds 100 tokens."""

import pytest

from cascade.sim.step_time import StepTime
from support.cases import POLICIES, Req, run_case

A, B = tuple(range(4)), tuple(range(10, 14))  # two prompts' ids, of 64 tokens each


def test_chunks_then_decodes():
    requests, instance = run_case([Req(0, 250, 4)])
    assert requests.ttft_ms.tolist() == [250]
    assert requests.finish_ms.tolist() == [253]
    assert instance.steps == 3 + 3


def test_decodes_go_first_and_prefills_fill_the_rest():
    # Steps: 10 | 1 + 99 | 1 + 51. The second request arrives during the first.
    requests, _ = run_case([Req(0, 10, 3), Req(0.004, 150)])
    assert requests.finish_ms.tolist() == [162, 162]
    assert requests[["queue_ms", "prefill_ms"]].to_numpy().tolist() == [[0, 10], [6, 152]]


def test_all_four_terms_of_the_step_time():
    model = StepTime(
        source="", knots_tokens=(0, 100), base_ms=(5, 15), mixed_ms=2, pair_ms=0.01, kv_token_ms=0.1
    )
    requests, _ = run_case([Req(0, 20, 2), Req(0.001, 40)], system={"step_time": model})
    first_ms = 7 + 0.01 * 20 * 10
    assert requests.finish_ms.tolist() == [first_ms + 9.1 + 2 + 0.01 * 40 * 20 + 0.1 * 20] * 2


def test_slots_cap_the_residents():
    requests, _ = run_case([Req(0, 10, 5), Req(0, 10)], engine={"max_seqs": 1})
    assert requests.ttft_ms.tolist() == [10, 24]


def test_only_full_blocks_hit_and_one_token_is_always_computed():
    requests, _ = run_case(
        [Req(0, 70, ids=A), Req(1, 70, ids=A), Req(2, 64, ids=A), Req(3, 70, ids=(0, 1, 9))]
    )
    assert requests.cached_tokens.tolist() == [0, 64, 48, 32]
    assert requests.ttft_ms.tolist() == [70, 6, 16, 38]


def test_eviction_is_least_recent_and_tail_first():
    # Ten blocks. A and B leave four each, and a five-block prompt then takes A's last three.
    trace = [Req(0, 64, ids=A), Req(1, 64, ids=B), Req(2, 80), Req(3, 65, ids=B), Req(4, 65, ids=A)]
    requests, _ = run_case(trace[:3] + trace[4:], memory={"hbm_tokens": 160})
    assert requests.cached_tokens.tolist() == [0, 0, 0, 16]
    requests, _ = run_case(trace[:4], memory={"hbm_tokens": 160})
    assert requests.cached_tokens.tolist() == [0, 0, 0, 64]


def test_a_prompt_waits_until_all_of_it_fits():
    # The first holds 3 of 8 blocks until 44 ms, and the second needs 6.
    requests, _ = run_case([Req(0, 40, 5), Req(0, 96)], memory={"hbm_tokens": 128})
    assert requests.ttft_ms.tolist() == [40, 44 + 96]


def test_the_newest_decode_is_preempted_and_resumes_on_what_is_left_of_its_blocks():
    # Four blocks, full after the first step. The older one needs a third, and evicts the newer one's tail.
    requests, instance = run_case([Req(0, 32, 3), Req(0, 32, 3)], memory={"hbm_tokens": 64})
    assert requests.preemptions.tolist() == [0, 1]
    assert requests.finish_ms.tolist() == [66, 66 + 17 + 1]
    assert instance.decode_preemptions == 1


def test_the_router_weighs_hits_against_load():
    trace = [Req(0, 64, 900, ids=A), Req(0.1, 70, ids=A), Req(0.2, 200, ids=A)]
    # Costs: 6 × 2 against 70 × 1, and then 136 × 2 against 200 × 1.
    assert run_case(trace, cluster={"instances": 2})[0].instance.tolist() == [0, 0, 1]
    assert run_case(trace, cluster={"instances": 2, "router": "round_robin"})[0].instance.tolist() == [
        0,
        1,
        0,
    ]


def test_the_random_router_spreads_requests_by_the_seed_alone():
    def instances(seed, input_tokens):
        trace = [Req(i / 100, input_tokens) for i in range(600)]
        return run_case(trace, cluster={"instances": 3, "router": "random"}, seed=seed)[0].instance.tolist()

    chosen = instances(0, 20)
    assert all(160 < chosen.count(index) < 240 for index in range(3))
    assert chosen == instances(0, 200) != instances(1, 20)


def test_the_prefill_load_router_sees_hits_and_prefills_but_no_decodes():
    trace = [Req(0, 300, 900), Req(0.01, 64, ids=A), Req(0.4, 70, ids=A), Req(0.5, 30)]
    # Costs: a tie; 200 + 64 against 64; 70 against 6; and a tie, though the first instance still decodes.
    requests, _ = run_case(trace, cluster={"instances": 2, "router": "prefill_load", "ties": "first"})
    assert requests.instance.tolist() == [0, 1, 1, 0]


def test_pools_are_shared_by_the_cluster():
    cluster = {"instances": 2, "router": "round_robin"}
    requests, _ = run_case([Req(0, 70, ids=A), Req(1, 70, ids=A)], cluster=cluster, memory={"dram_gb": 1})
    assert requests.restored_tokens.tolist() == [0, 64]
    assert requests.ttft_ms.tolist() == [70, 1 + 4 * 2 + 6]


def test_request_overhead_counts_towards_ttft():
    requests, _ = run_case([Req(0, 10)], system={"request_overhead_s": 0.05})
    assert requests.ttft_ms.tolist() == requests.prefill_ms.tolist() == [60]


@pytest.mark.parametrize("policy", POLICIES)
def test_what_can_never_fit_is_rejected_and_blocks_nobody(policy):
    trace = [Req(0, 161), Req(0, 100, 62), Req(0, 100, 61), Req(0, 160), Req(0, 10, 200)]
    requests, _ = run_case(trace, policy, memory={"hbm_tokens": 160})
    assert requests.rejected.tolist() == [True, True, False, False, True]
    assert requests.finish_s.notna().tolist() == [False, False, True, True, False]
    requests, _ = run_case([Req(0, 90, 11), Req(0, 90, 10)], policy, system={"context_tokens": 100})
    assert requests.rejected.tolist() == [True, False]


@pytest.mark.parametrize("policy", POLICIES)
def test_long_replies_that_fill_the_cache_all_finish(policy):
    trace = [Req(0.001 * i, 20 + i, 250, slo_s=0.05 * (i % 5 + 1)) for i in range(40)]
    requests, _ = run_case(trace, policy, memory={"hbm_tokens": 320, "dram_gb": 0.1})
    assert requests.generated_tokens.tolist() == [250] * 40
    assert 0 < requests.preemptions.sum() < 40 * 250 / 16


def test_a_cached_prompt_that_fills_hbm_is_served_in_chunks_below_a_block():
    trace = [Req(0, 64, ids=(1, 2, 3, 4)), Req(1, 64, ids=(1, 2, 3, 4))]
    requests, instance = run_case(trace, engine={"token_budget": 6}, memory={"hbm_tokens": 64})
    assert (requests.ttft_ms.tolist(), instance.preemptions) == ([64, 16], 0)
