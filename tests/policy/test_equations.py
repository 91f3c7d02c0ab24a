"""Equations 3 to 7 and the tier rules, on numbers worked out by hand."""

import math
import subprocess
import sys
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from cascade.policy import budget, order, restore, tiers
from cascade.policy.own import OwnRules
from cascade.policy.switches import switches
from support.cases import make_config

CASCADE, LITERAL, FCFS = (
    switches(make_config(name).policy, OwnRules()) for name in ("cascade", "cascade_literal", "fcfs")
)
# Binary fractions, so that the sums below are exact.
ESTIMATOR = budget.Estimator((1, 0.5, 0.25, 1 / 1024, 1 / 512, 2), 100, 60, 1024, guardband=1.5)
DRAM, NVME = restore.Path(1.0, 1 / 8), restore.Path(2.0, 1 / 2)


def request(budget_s, tier=1, generated_tokens=0):
    """As it stands at time 0."""
    return SimpleNamespace(arrival_s=0, latest_start_s=budget_s, tier=tier, generated_tokens=generated_tokens)


def test_features_count_steps_tokens_and_attention():
    # 20 decodes leave 80 tokens a step, so 200 tokens take three.
    assert budget.prefill_features(100, 200, 28, 20, 512) == (3, 3, 260, 200 * 128, 1536, 1)
    assert budget.prefill_features(100, 200, 0, 0, 0) == (2, 0, 200, 200 * 100, 0, 0)


def test_eq3_averages_actual_and_maximum_load_and_applies_the_guardband():
    actual = 3 + 1.5 + 65 + 25 + 3 + 2
    loaded = 5 + 2.5 + 125 + 25 + 10 + 2  # 60 decodes leave 40 tokens a step
    assert budget.predict_prefill_s(ESTIMATOR, 200, 28, 20, 512) == actual
    assert budget.latency_s(ESTIMATOR, 200, 28, 20, 512) == (actual + loaded) / 2 * 1.5 == 201.75


def test_eq4_and_eq5_budget_is_slo_less_estimate_less_waiting():
    arrival_s, slo_s, estimate_s = 10, 2, 0.75
    latest_s = budget.latest_start_s(arrival_s + slo_s, estimate_s)
    assert budget.remaining_budget_s(latest_s, arrival_s) == 1.25
    assert budget.remaining_budget_s(latest_s, 11.5) == -0.25


def test_eq6_charges_every_link_of_the_path():
    assert restore.transfer_s(DRAM, 16) == 1 + 2
    assert restore.transfer_s(restore.in_series(NVME, DRAM), 16) == 3 + 8 + 2


def test_eq7_inverts_eq6_and_stops_at_zero():
    path = restore.in_series(NVME, DRAM)
    assert restore.restorable_bytes(path, 13) == 16
    assert restore.restorable_bytes(path, 3) == restore.restorable_bytes(path, -5) == 0


@pytest.mark.parametrize(
    ("budget_s", "blocks"),
    [
        (-1, (0, 0)),
        (1.9, (0, 0)),
        (3.5, (2, 0)),
        (5, (4, 0)),
        (11.9, (4, 0)),
        (12, (4, 1)),
        (22, (4, 3)),
        (math.inf, (4, 6)),
    ],
)
def test_one_budget_is_spent_along_the_prefix(budget_s, blocks):
    # A block takes 1 s from DRAM and 5 s from NVMe, after 1 s and 3 s of fixed cost.
    assert restore.plan_restore(budget_s, 8, 4, 6, DRAM, NVME) == blocks


def test_who_is_bound_by_eq7():
    assert restore.restore_budget_s(CASCADE, request(0.5), 0) == 0.5
    assert restore.restore_budget_s(CASCADE, request(-1, tier=2), 0) == -1
    assert restore.restore_budget_s(replace(CASCADE, tier2_restores=True), request(-1, tier=2), 0) == math.inf
    assert restore.restore_budget_s(CASCADE, request(-1, generated_tokens=1), 0) == math.inf
    assert restore.restore_budget_s(FCFS, request(-1), 0) == math.inf


def test_a_spill_must_afford_the_round_trip():
    assert restore.spills(CASCADE, 6, 16, DRAM)
    assert not restore.spills(CASCADE, 5.9, 16, DRAM)
    assert not restore.spills(FCFS, 100, 16, DRAM)


def test_a_budget_of_zero_is_spent():
    assert [tiers.tier_on_arrival(LITERAL, request(b)) for b in (0.1, 0, -1)] == [1, 2, 2]
    assert tiers.tier_on_arrival(FCFS, request(-1)) == 1
    assert [tiers.next_tier(CASCADE, request(b, tier), 0) for tier, b in ((1, 0), (2, 0), (2, 0.1))] == [
        2,
        2,
        1,
    ]
    assert [tiers.next_tier(LITERAL, request(b, tier), 0) for tier, b in ((1, 0), (2, 0.1))] == [1, 2]


def test_the_reserve_is_five_percent_rounded_down():
    assert [tiers.reserved(CASCADE, capacity) for capacity in (512, 128, 1)] == [25, 6, 0]


def test_slots_are_held_back_only_for_waiting_tier2_requests():
    assert not tiers.tier1_may_admit(free_slots=2, owed_slots=6, tier2_waiting=2)
    assert tiers.tier1_may_admit(free_slots=3, owed_slots=6, tier2_waiting=2)
    assert tiers.tier2_may_admit(free_slots=1, owed_slots=1, tier1_waiting=9, tier1_blocked=True)
    assert not tiers.tier2_may_admit(free_slots=9, owed_slots=0, tier1_waiting=9, tier1_blocked=False)
    assert not tiers.tier2_may_admit(free_slots=9, owed_slots=0, tier1_waiting=1, tier1_blocked=True)
    assert tiers.tier2_may_admit(free_slots=9, owed_slots=0, tier1_waiting=8, tier1_blocked=False)


def test_victims_go_tier2_first_then_by_budget_and_decodes_last():
    ranks = [order.victim_rank(CASCADE, request(*each), 0) for each in ((99, 2, 1), (-3, 1), (7, 1), (-9, 2))]
    assert ranks == sorted(set(ranks))
    assert order.victim_rank(FCFS, request(7), 0) == order.victim_rank(FCFS, request(0, 1, 1), 0)


def test_the_policy_imports_nothing_heavy():
    code = (
        "import sys, cascade.policy.order, cascade.policy.budget, cascade.policy.restore; print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "cascade.policy.tiers" in loaded
    assert not {"numba", "pandas", "hydra", "pyarrow"} & set(loaded)
