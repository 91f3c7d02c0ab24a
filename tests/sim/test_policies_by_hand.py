"""Each policy and each of Cascade's mechanisms. A step takes 1 ms a token, and holds 100 tokens.

A block takes 2 ms over the DRAM link and 8 ms over the NVMe link, after fixed costs of 1 ms and 5 ms.
"""

import pytest

from cascade.policy.budget import Estimator
from support.cases import Req, run_case

PREFIX = tuple(range(10))
NO_RESERVE = {"reserved_share": 0.0}


@pytest.mark.parametrize(
    ("policy", "ttft_ms"),
    [
        ("fcfs", [200, 300, 700, 1000]),
        ("fcfs_prefetch", [200, 300, 700, 1000]),
        ("sjf", [300, 100, 1000, 600]),
        ("edf", [1000, 800, 700, 300]),
        ("edf_demote", [1000, 800, 700, 300]),
    ],
)
def test_order(policy, ttft_ms):
    trace = [Req(0, 200, slo_s=9), Req(0, 100, slo_s=8), Req(0, 400, slo_s=3.05), Req(0, 300, slo_s=3)]
    assert run_case(trace, policy)[0].ttft_ms.tolist() == ttft_ms


@pytest.mark.parametrize("policy", ["cascade", "cascade_literal"])
def test_least_remaining_budget_goes_first_chunk_by_chunk(policy):
    # Budgets run out at 2.75 s and 2.9 s. Two chunks later the first has more to spare, and yields.
    trace = [Req(0, 300, slo_s=3.05), Req(0, 100, slo_s=3)]
    assert run_case(trace, policy)[0].ttft_ms.tolist() == [400, 300]


@pytest.mark.parametrize(
    ("policy", "overtake", "ttft_ms"),
    [
        ("edf", False, [500, 550]),
        ("cascade", False, [500, 550]),
        ("edf_demote", True, [600, 150]),
        ("cascade", True, [600, 150]),
    ],
)
def test_an_overtaken_prefill_keeps_its_progress(policy, overtake, ttft_ms):
    requests, _ = run_case([Req(0, 500), Req(0.05, 100, slo_s=1)], policy, policy={"overtake": overtake})
    assert requests.ttft_ms.tolist() == ttft_ms
    assert requests.prefill_ms.tolist() == [500, 100]


@pytest.mark.parametrize(
    ("policy", "switches", "ttft_ms"),
    [
        ("cascade_literal", {}, [300, 100]),
        ("cascade_literal", {"demote_on_arrival": False}, [200, 300]),
        ("edf_demote", NO_RESERVE, [300, 100]),
    ],
)
def test_a_request_that_arrives_without_budget_waits_in_tier_2(policy, switches, ttft_ms):
    trace = [Req(0, 200, slo_s=0.15), Req(0, 100, slo_s=5)]
    assert run_case(trace, policy, policy=switches)[0].ttft_ms.tolist() == ttft_ms


@pytest.mark.parametrize(
    ("policy", "ttft_ms", "tiers"),
    [("cascade_literal", [100, 200, 300], [1, 1, 1]), ("cascade", [100, 300, 200], [1, 2, 1])],
)
def test_demotion_on_expiry_saves_the_next_request(policy, ttft_ms, tiers):
    trace = [Req(0, 100, slo_s=0.11), Req(0, 100, slo_s=0.12), Req(0, 100, slo_s=0.25)]
    requests, _ = run_case(trace, policy, policy=NO_RESERVE)
    assert (requests.ttft_ms.tolist(), requests.tier.tolist()) == (ttft_ms, tiers)


@pytest.mark.parametrize(("share", "ttft_ms"), [(0.0, [1000, 1000]), (0.05, [400, 1000]), (0.1, [200, 1000])])
def test_the_reserved_share_moves_tier_2_along(share, ttft_ms):
    trace = [Req(0, 20, slo_s=0.001), Req(0, 980)]
    assert run_case(trace, "cascade", policy={"reserved_share": share})[0].ttft_ms.tolist() == ttft_ms


def test_reserved_slots_admit_tier_2_past_a_full_tier_1_queue():
    trace = [Req(0, 10, slo_s=0.001), *(Req(0, 10, 100) for _ in range(3))]
    with_reserve = run_case(trace, "cascade", engine={"max_seqs": 2}, policy={"reserved_share": 0.5})[0]
    without = run_case(trace, "cascade", engine={"max_seqs": 2}, policy=NO_RESERVE)[0]
    assert with_reserve.ttft_ms[0] == 20
    assert without.ttft_ms[0] == 20 + 2 * 99 + 20


@pytest.mark.parametrize(("promote", "ttft_ms", "tier"), [(True, 200.5, 1), (False, 300.5, 2)])
def test_promotion_when_the_load_falls(promote, ttft_ms, tier):
    # Beside a decode, the estimate has half a second added. The decode ends at 111 ms.
    estimator = Estimator((0.0, 0.0, 0.001, 0.0, 0.0, 1.0), 100, 0, 0, 1.0)
    trace = [Req(0, 10, 3), Req(0.0105, 100, slo_s=0.4), Req(0.0105, 99 + 100)]
    requests, _ = run_case(
        trace, "cascade", {"estimator": estimator}, policy=NO_RESERVE | {"promote": promote}
    )
    assert (requests.ttft_ms[1], requests.tier[1]) == (ttft_ms, tier)


def restoring(policy, slo_s=100.0, dram_gb=0.16, others=(), **switches):
    """A 170-token prompt returns at 2 s. NVMe holds its ten blocks, and HBM and a small DRAM have lost them."""
    trace = [Req(0, 160, ids=PREFIX), Req(1, 320), Req(2, 170, slo_s=slo_s, ids=PREFIX), *others]
    memory = {"hbm_tokens": 320, "dram_gb": dram_gb, "nvme_gb": 10}
    return run_case(trace, policy, memory=memory, policy=switches)[0].iloc[2:].reset_index()


def test_a_restore_takes_each_block_from_the_fastest_tier():
    # 24 blocks of DRAM keep the first four.
    request = restoring("fcfs", dram_gb=0.384).iloc[0]
    assert (request.restored_tokens, request.nvme_tokens) == (160, 96)
    assert request.restore_ms == (5 + 6 * 8) + (1 + 10 * 2)


@pytest.mark.parametrize("policy", ["fcfs", "edf", "sjf"])
def test_a_baseline_restore_stalls_everyone(policy):
    requests = restoring(policy, others=[Req(2.05, 20)])
    assert requests.restore_ms.tolist() == [85 + 21, 56]
    assert requests.ttft_ms.tolist() == [106 + 10, 56 + 10 + 20]


@pytest.mark.parametrize("policy", ["fcfs_prefetch", "edf_demote", "cascade_literal", "cascade"])
def test_a_background_restore_stalls_nobody(policy):
    requests = restoring(policy, others=[Req(2.05, 20)])
    assert requests.restore_ms.tolist() == [85 + 21, 0]
    assert requests.ttft_ms.tolist() == [106 + 10, 20]


def test_staging_takes_no_hbm():
    # While the prefix leaves NVMe, a prompt that needs all of HBM starts at once.
    assert restoring("cascade", others=[Req(2.001, 320)]).queue_ms[1] == 0


@pytest.mark.parametrize(("stage_on_arrival", "ttft_ms"), [(True, 106 + 10), (False, 50 + 106 + 10)])
def test_staging_on_arrival_overlaps_the_wait(stage_on_arrival, ttft_ms):
    trace = [Req(0, 160, ids=PREFIX), Req(1, 320), Req(1.95, 100), Req(2, 170, ids=PREFIX)]
    memory = {"hbm_tokens": 320, "dram_gb": 0.3, "nvme_gb": 10}
    requests, _ = run_case(trace, "cascade", memory=memory, policy={"stage_on_arrival": stage_on_arrival})
    assert requests.ttft_ms[3] == ttft_ms


def test_transfers_on_one_link_queue():
    other = tuple(range(20, 24))
    trace = [Req(0, 64, ids=PREFIX[:4]), Req(0, 64, ids=other), Req(1, 320)]
    trace += [Req(2, 65, ids=PREFIX[:4]), Req(2, 65, ids=other)]
    requests, _ = run_case(trace, "fcfs_prefetch", memory={"hbm_tokens": 320, "dram_gb": 10})
    assert requests.restore_ms.tolist()[3:] == [9, 18]


def test_eq7_bounds_the_restore_and_the_rest_is_recomputed():
    # The budget is 60 − 10 ms. Less 6 ms of fixed costs, it buys four blocks at 10 ms.
    request = restoring("cascade", slo_s=0.06).iloc[0]
    assert (request.cached_tokens, request.restore_ms, request.prefill_ms) == (64, 46, 106)
    assert restoring("cascade", slo_s=0.06, bound_restore=False).cached_tokens[0] == 160


def test_tier_2_recomputes_unless_told_to_restore():
    assert restoring("cascade", slo_s=0.001).cached_tokens[0] == 0
    assert restoring("cascade", slo_s=0.001, tier2_restores=True).cached_tokens[0] == 160


def squeezed(slo_s=100.0, **switches):
    """An urgent prompt arrives when HBM has room for it only without the long prefill under way."""
    trace = [Req(0, 300, slo_s=slo_s), Req(0.15, 300, slo_s=0.36)]
    memory = {"hbm_tokens": 304, "dram_gb": 10}
    return run_case(trace, "cascade", memory=memory, policy=NO_RESERVE | switches)


def test_the_victim_spills_and_is_restored():
    requests, instance = squeezed()
    assert (requests.preemptions.tolist(), instance.spills) == ([1, 0], 1)
    assert requests.ttft_ms.tolist() == [500 + (1 + 12 * 2) + 108, 350]


@pytest.mark.parametrize("changes", [{"spill": False}, {"slo_s": 0.34}])
def test_without_a_spill_or_the_budget_for_one_it_recomputes(changes):
    requests, instance = squeezed(**changes)
    assert (instance.spills, requests.ttft_ms.tolist()) == (0, [800, 350])
    assert (requests.preemption_ms[0], requests.prefill_ms[0]) == (300 + 200, 300)


def test_vllms_rule_never_preempts_for_a_waiting_request():
    requests, _ = squeezed(preempt_by_budget=False)
    assert (requests.preemptions.sum(), requests.ttft_ms.tolist()) == (0, [300, 450])


@pytest.mark.parametrize(("by_budget", "preemptions"), [(True, [1, 0]), (False, [0, 1])])
def test_a_growing_decode_evicts_a_prefill_and_not_the_newest(by_budget, preemptions):
    # The newer request decodes, and needs a block, while the older one's restore holds all the others.
    switches = {"preempt_by_budget": by_budget}
    trace = [
        Req(0, 288, ids=tuple(range(18))),
        Req(1, 320),
        Req(2, 289, ids=tuple(range(18))),
        Req(2.001, 16, 20),
    ]
    memory = {"hbm_tokens": 320, "dram_gb": 10, "dram_gb_s": 1}
    assert (
        run_case(trace, "cascade", memory=memory, policy=switches)[0].preemptions.tolist()[2:] == preemptions
    )
