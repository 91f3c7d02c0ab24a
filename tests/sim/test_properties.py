"""Seeded random clusters under pressure: the engine matches the reference, and keeps its invariants."""

import random
from collections import Counter

import numpy as np
import pytest

from cascade.config.schema import Switches
from cascade.policy.budget import Estimator
from cascade.policy.switches import ORDERS
from cascade.sim import engine
from cascade.sim.build import build
from cascade.sim.records import NONE
from cascade.sim.run import run
from cascade.sim.step_time import StepTime
from support import reference
from support.cases import POLICIES, Req, make_config, make_system, make_trace, own_policy

TPOT_SLO_S = 0.0123
PARTS = ("queue_s", "restore_s", "preemption_s", "prefill_s")
COUNTS = ("rejected", "instance", "tier", "preemptions", "cached_tokens", "restored_tokens", "nvme_tokens")


def random_requests(rng):
    requests, now_s, gap_s = [], 0.0, rng.choice([0.01, 0.04, 0.15])
    for _ in range(rng.randint(5, 60)):
        now_s += rng.choice([0, 1, 1, 1]) * rng.expovariate(1 / gap_s)
        ids = rng.choice(requests).ids if requests and rng.random() < 0.8 else ()
        if rng.random() < 0.4:
            ids = ids[: rng.randint(0, len(ids))]
        ids = (*ids, *(rng.randrange(3) for _ in range(rng.choice([0, 1, 2, 9]))))[:24]
        tokens = max(16 * len(ids) + rng.choice([0, rng.randint(1, 40)]), 1)
        outputs = rng.choice([1, rng.randint(2, 20), rng.randint(20, 90)])
        requests.append(Req(now_s, tokens, outputs, rng.choice([0.03, 0.11, 0.37, 1.9]), ids))
    return requests


def random_case(seed):
    rng = random.Random(seed)
    switches = {name: rng.random() < 0.6 for name, kind in Switches.__annotations__.items() if kind is bool}
    switches |= {name: rng.choice([0, 0.3]) for name in ("reserved_share", "gather_share", "tier2_headroom")}
    switches |= {"order": rng.choice(ORDERS), "max_token_budget": rng.choice([0, 150])}
    config = make_config(
        POLICIES[seed // 2 % len(POLICIES)],
        # Every other case mixes the mechanisms freely.
        policy=switches | (own_policy() if seed % 10 == 1 else {}) if seed % 2 else {},
        cluster={"instances": rng.randint(1, 3), "router": rng.choice(["cache_aware", "round_robin"])},
        engine={"token_budget": rng.choice([6, 40, 64, 200]), "max_seqs": rng.choice([2, 7, 24])},
        memory={
            "hbm_tokens": rng.choice([300, 480, 800, 5000]),
            "dram_gb": rng.choice([0, 0.2, 0.5, 50]),
            "nvme_gb": rng.choice([0, 1, 50, 50]),
            "nvme_gb_s": rng.choice([1.1, 9]),
        },
    )
    step_time = StepTime(
        source="assumed",
        knots_tokens=(1, 16, 128),
        base_ms=(2.1, 3.3, 19.7),
        mixed_ms=0.3,
        pair_ms=1e-4,
        kv_token_ms=1e-3,
    )
    estimator = Estimator((2e-3, 3e-4, 1.4e-4, 1e-7, 4e-6, 1e-3), config.engine.token_budget, 1, 200, 1.2)
    system = make_system(config, step_time=step_time, estimator=estimator, context_tokens=450)
    return config, system, random_requests(rng)


def engine_inputs(config, system, requests):
    return config, system, make_trace(requests), np.array([r.slo_s for r in requests]), TPOT_SLO_S


@pytest.mark.parametrize("seed", range(280))
def test_matches_the_reference(seed):
    case = random_case(seed)
    ours, expected = run(build(*engine_inputs(*case))).requests, reference.simulate(*case, TPOT_SLO_S)
    for name in COUNTS:
        assert ours[name].tolist() == [getattr(r, name) for r in expected], name
    for name in ("first_token_s", "finish_s"):
        np.testing.assert_allclose(ours[name], [getattr(r, name) for r in expected], rtol=0, atol=1e-9)
    for name in PARTS:
        np.testing.assert_allclose(ours[name], [r.parts[name] for r in expected], atol=1e-9, err_msg=name)


def test_the_random_cases_reach_every_mechanism():
    seen = Counter()
    for seed in range(280):
        sim = run(build(*engine_inputs(*random_case(seed))))
        seen.update(
            n for n in ("decode_preemptions", "spills", "promotions", "stalled_s") if sim.instances[n].any()
        )
        seen.update(n for n in (*COUNTS, *PARTS) if sim.requests[n].any())
    assert len(seen) == 4 + len(COUNTS) + len(PARTS)
    assert min(seen.values()) >= 10, seen


@pytest.mark.parametrize("seed", range(1000, 1010))
def test_every_request_ends_once_and_its_time_parts_sum_to_ttft(seed):
    for each in range(100 * seed, 100 * seed + 100):
        sim = run(build(*engine_inputs(*random_case(each))))
        requests = np.asarray(sim.requests)
        done = requests[~requests["rejected"]]
        assert np.isnan(requests["finish_s"]).tolist() == requests["rejected"].tolist()
        assert done["generated_tokens"].tolist() == done["output_tokens"].tolist()
        assert (done["arrival_s"] < done["first_token_s"]).all()
        assert (done["first_token_s"] <= done["finish_s"]).all()
        parts_s = sum(done[name] for name in PARTS)
        np.testing.assert_allclose(parts_s, done["first_token_s"] - done["arrival_s"], atol=1e-9)
        for name in ("num_running", "num_tier2_running", "num_requests", "pending_tokens", "context_tokens"):
            assert not sim.instances[name].any(), name


def held_blocks(sim, instance):
    """Count an instance's blocks afresh, as (pinned or private, evictable)."""
    entries = np.asarray(sim.hbm.entries)
    entries = entries[entries["instance"] == instance.index]
    held = entries["cached_blocks"][entries["users"] > 0].sum()
    r = instance.running.first
    while r != NONE:
        request = sim.requests[r]
        held += request.private_blocks
        if request.decoding:
            tokens = request.computed_tokens + instance.steps - request.decode_start_step + instance.stepping
            held += reference.blocks_for(tokens) - reference.blocks_for(request.computed_tokens)
        r = sim.running_links[r].next
    return held, entries["cached_blocks"][entries["users"] == 0].sum()


@pytest.mark.parametrize("seed", range(14))
def test_uncompiled_it_conserves_blocks_and_gives_the_same_bytes(seed):
    config, system, requests = random_case(seed)
    inputs = engine_inputs(config, system, requests[:25])
    sim = build(*inputs)
    for r in range(len(sim.requests)):
        engine.advance(sim, r, r + 1, np.inf if r + 1 == len(sim.requests) else -np.inf)
        for instance in sim.instances:
            held, evictable = held_blocks(sim, instance)
            assert evictable == instance.evictable_blocks
            assert instance.empty_blocks >= 0
            assert held + evictable + instance.empty_blocks == system.hbm_tokens // 16
        for pool in (sim.dram, sim.nvme):
            assert pool.rows["cached_blocks"].sum() == pool.usage.used_blocks <= pool.usage.capacity_blocks
    assert (
        sim.requests.tobytes()
        == run(build(*inputs)).requests.tobytes()
        == run(build(*inputs)).requests.tobytes()
    )


@pytest.mark.parametrize("seed", range(28))
def test_no_decision_uses_the_future(seed):
    """Lengthen one reply and drop late arrivals: what happened before either could be known stands."""
    config, system, requests = random_case(seed)
    system = system._replace(context_tokens=10**4, hbm_tokens=max(system.hbm_tokens, 800))
    requests[0].slo_s = 0.03  # the tightest target is a setting, which the engine reads off the trace
    before = run(build(*engine_inputs(config, system, requests))).requests
    changed, cut = len(requests) // 2, len(requests) * 3 // 4
    requests[changed].output_tokens += 50
    after = run(build(*engine_inputs(config, system, requests[:cut]))).requests
    early = before["first_token_s"][:cut] < min(before["finish_s"][changed], requests[cut].arrival_s)
    assert after["first_token_s"][early].tolist() == before["first_token_s"][:cut][early].tolist()
