"""Seeded random clusters under pressure: the engine matches the reference, and keeps its invariants."""

import math
import random
from collections import Counter
from functools import partial

import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace

from cascade.config.schema import Switches, flatten
from cascade.policy import routing
from cascade.policy.budget import Estimator
from cascade.policy.switches import ORDERS
from cascade.sim import kept
from cascade.sim.cluster import Cluster, InstanceType
from cascade.sim.engine import Engine
from cascade.sim.kv_size import decode_bytes
from cascade.sim.log import LogFilter
from cascade.sim.records import NONE
from cascade.sim.state import AT_PREFILLER
from cascade.sim.step_time import StepTime
from cascade.sim.workload import Workload
from cascade.traces.load import Waits
from support import reference
from support.cases import (
    BASELINES,
    EVERY_RULE,
    POLICIES,
    Req,
    make_config,
    make_slos,
    make_system,
    make_trace,
    own_policy,
)

TPOT_SLO_S = 0.0123
PARTS = ("queue_s", "restore_s", "preemption_s", "prefill_s", "handoff_s")
COUNTS = ("rejected", "instance", "tier", "preemptions", "cached_tokens", "restored_tokens", "nvme_tokens")
ROUTERS = ("cache_aware", "prefill_load", "round_robin")
FLEETS = range(300_000, 400_000)  # the seeds of `random_fleet`
OBSERVING = range(400_000, 500_000)  # and those of `random_observing`
OBSERVING_SWITCHES = ("route_cache_first", "correct_estimates", "pace_by_slack", "pin_kept", "tenant_queues")
FILES = (*BASELINES, "every_rule")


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
    names = [name for name, kind in Switches.__annotations__.items() if kind is bool]
    switches = {name: rng.random() < 0.6 for name in names if name not in OBSERVING_SWITCHES}
    switches |= {name: rng.choice([0, 0.3]) for name in ("reserved_share", "gather_share", "tier2_headroom")}
    switches |= {"order": rng.choice(ORDERS), "max_token_budget": rng.choice([0, 150])}
    config = make_config(
        POLICIES[seed // 2 % len(POLICIES)],
        # Every other case mixes the mechanisms freely.
        policy=switches | (own_policy() if seed % 10 == 1 else {}) if seed % 2 else {},
        cluster={"instances": rng.randint(1, 3), "router": rng.choice(ROUTERS)},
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
        decode_ms=0.01 * (seed % 2),
    )
    estimator = Estimator((2e-3, 3e-4, 1.4e-4, 1e-7, 4e-6, 1e-3), config.engine.token_budget, 1, 200, 1.2)
    system = make_system(config, step_time=step_time, estimator=estimator, context_tokens=450)
    if seed % 5 in (2, 3):
        config, system = with_server_options(config, system, random.Random(f"server {seed}"))
    return config, system, random_requests(rng)


def with_server_options(config, system, rng):
    """Some of async scheduling, no prefix caching, an API server, a window and a state."""
    config = config.changed(
        {"engine.async_scheduling": rng.random() < 0.7, "engine.prefix_caching": rng.random() < 0.8}
    )
    return config, system._replace(
        hbm_tokens=rng.choice([system.hbm_tokens, 200]),
        api_request_s=rng.choice([0, 0, 0.0047]),
        api_token_s=rng.choice([0, 0, 7e-5]),
        window_bytes_per_token=rng.choice([0, 0, 500_000, 830_000, 10**6]),
        window_tokens=rng.choice([1, 17, 64, 100]),
        state_bytes=rng.choice([0, 0, 37 * 10**6]),
    )


def engine_inputs(config, system, requests):
    """The cluster and the workload of a case, as an open loop on one type of instance."""
    trace, kind = (
        make_trace(requests),
        InstanceType(system, config.engine, config.memory, config.cluster.instances),
    )
    workload = Workload(trace, make_slos(requests, TPOT_SLO_S), trace.arrival_s)
    return Cluster([kind], config.policy, config.cluster), workload


def random_fleet(seed):
    """A case with any router, and some of sessions, reused replies, local pools, timed writes and prefillers."""
    config, system, requests = random_case(seed)
    rng = random.Random(f"fleet {seed}")
    cluster = {
        "router": rng.choice(routing.ROUTERS),
        "signal_delay_s": rng.choice([None, None, 0, 0.031, 0.47]),
        "prefix_index": rng.choice([None, None, None, "exact", "approximate", "none"]),
        "prefill_min_tokens": rng.choice([0, 16, 100]),
        "kv_link_gb_s": rng.choice([0.9, 47]),
    }
    memory = {"pools": rng.choice(["shared", "local"]), "timed_writes": rng.random() < 0.4}
    config = config.changed(dict(flatten({"cluster": cluster, "memory": memory})))
    for r in requests:
        r.session = rng.randrange(12)
        if rng.random() < 0.5:  # the rest of its ids are then those of its reply
            r.input_tokens = max(r.input_tokens - rng.randint(0, 70), 1)
    cluster, workload = engine_inputs(config, system, requests)
    if rng.random() < 0.6:
        other, other_system, _ = random_case(seed + 1)
        other_system = system._replace(hbm_tokens=other_system.hbm_tokens, estimator=other_system.estimator)
        engine = replace(other.engine, async_scheduling=rng.random() < 0.4)
        prefillers = InstanceType(other_system, engine, config.memory, rng.randint(1, 2), prefills_only=True)
        cluster = cluster._replace(types=[*cluster.types, prefillers])
    if rng.random() < 0.6:
        session = workload.trace.conversation
        pairs = [
            (r, e)
            for r in range(len(session))
            for e in range(r)
            if session[r] == session[e] and rng.random() < 0.4
        ]
        waits = Waits([r for r, _ in pairs], [e for _, e in pairs], rng.choices([0, 0.05], k=len(pairs)))
        workload = workload._replace(waits=waits, session=session, concurrency=rng.choice([None, 1, 4]))
    return cluster, workload._replace(seed=seed), requests


def random_observing(seed, file=None):
    """A fleet with tenants, whose policy observes steps, keeps blocks or has a file. Odd seeds mix the switches."""
    cluster, workload, requests = random_fleet(seed)
    rng = random.Random(f"observing {seed}")
    for r in requests:
        r.tenant = rng.choice(["a", "bé", "bé", "三人組"])
    if seed % 4 < 3:  # else the tenant is the class
        workload = workload._replace(trace=make_trace(requests))
    policy = make_config(file if file in BASELINES else "cascade_plus").policy
    if seed % 2:
        choices = dict.fromkeys(OBSERVING_SWITCHES, (False, True)) | {
            "head_start": (0, 2.5),
            "long_share": (0.05, 0.4),
            "max_tpot_miss_share": (0, 0.1, 0.9),
            "keep_s": (0, 0.13, 600),
            "guardband": (None, 1.3),
            "max_reviews": (2, 128),
        }
        mixed = {name: rng.choice(values) for name, values in choices.items()}
        policy = replace(cluster.policy, path=policy.path, checksum=policy.checksum, **mixed)
    if file == "every_rule":
        policy = replace(policy, **own_policy(EVERY_RULE))
    settings = replace(cluster.settings, router=rng.choice(["cache_aware", cluster.settings.router]))
    return cluster._replace(policy=policy, settings=settings), workload, requests


def random_inputs(seed):
    """Past seed 279, a case may also have a second type of instance, a closed loop, and requests that wait."""
    if seed in FLEETS:
        return random_fleet(seed)
    if seed in OBSERVING:
        return random_observing(seed)
    config, system, requests = random_case(seed)
    rng = random.Random(-seed)
    if seed >= 280 and rng.random() < 0.5:
        for r in requests:
            r.arrival_s = 0.0  # instances then end steps at the same instants
        if rng.random() < 0.5:
            system = system._replace(
                step_time=StepTime(source="", knots_tokens=(0, 1), base_ms=(7.8125, 7.8125))
            )
    cluster, workload = engine_inputs(config, system, requests)
    if seed >= 280 and rng.random() < 0.5:
        other, other_system, _ = random_case(seed + 1)
        step_time = StepTime(source="", knots_tokens=(0, 100), base_ms=(5.3, 12.9), kv_token_ms=3e-3)
        other_system = other_system._replace(step_time=step_time, context_tokens=rng.choice([200, 500]))
        second = InstanceType(other_system, other.engine, other.memory, rng.randint(1, 2))
        cluster = cluster._replace(types=[*cluster.types, second])
    if seed >= 280 and rng.random() < 0.6:
        workload = workload._replace(concurrency=rng.choice([1, 3, 8, 20]))
    if seed >= 280 and rng.random() < 0.5:
        waiting = rng.choices(range(1, len(requests)), k=len(requests))
        waits = Waits(waiting, [rng.randrange(r) for r in waiting], rng.choices([0, 0, 0.05], k=len(waiting)))
        workload = workload._replace(waits=waits)
    return cluster, workload, requests


def assert_matches_the_reference(cluster, workload, requests):
    expected, instances = reference.simulate(cluster, workload, requests)
    ours = Engine(cluster, workload).run().requests
    for name in COUNTS:
        assert ours[name].tolist() == [getattr(r, name) for r in expected], name
    for name in ("sent_s", "first_token_s", "finish_s"):
        np.testing.assert_allclose(ours[name], [getattr(r, name) for r in expected], rtol=0, atol=1e-9)
    for name in PARTS:
        np.testing.assert_allclose(ours[name], [r.parts[name] for r in expected], atol=1e-9, err_msg=name)
    steps = Engine(cluster, workload, LogFilter(range(len(instances)))).run().log().steps
    for index, instance in enumerate(instances):
        own = steps[(steps["instance"] == index) & (steps["decodes"] + steps["prefill_tokens"] > 0)]
        batches = own[["start_s", "decodes", "prefill_tokens"]].tolist()
        np.testing.assert_allclose(batches, instance.batches, rtol=0, atol=1e-9)


# In the last two cases, an eviction cannot make room until a restore has landed, or a decoder has pulled.
@pytest.mark.parametrize("seed", [*range(420), *FLEETS[:250], *OBSERVING[:120], 200199, 310501])
def test_matches_the_reference(seed):
    assert_matches_the_reference(*random_inputs(seed))


@pytest.mark.slow
@pytest.mark.parametrize("file", FILES)
def test_a_policy_file_matches_the_reference_and_keeps_the_invariants(file):
    """One test for each file, so that only one process compiles it."""
    cases = 50 if file == "every_rule" else 8
    for seed in OBSERVING[:cases]:
        assert_matches_the_reference(*random_observing(seed, file))
    for seed in OBSERVING[: 2 * cases]:
        assert_every_request_ends_once(*random_observing(seed, file)[:2])
        assert_logging_changes_nothing(*random_observing(seed, file))
    if file == "every_rule":
        for seed in OBSERVING[:2]:
            assert_conserves_blocks_uncompiled(*random_observing(seed, file)[:2])
        runs = [Engine(*random_observing(seed, file)[:2]).run().requests for seed in OBSERVING[:cases]]
        refused = [each["stage"][each["rejected"] & each["routed"]] for each in runs]
        assert sum(len(each) > 0 for each in refused) >= 20
        assert sum(AT_PREFILLER in each for each in refused) >= 5


def test_the_observing_cases_reach_every_mechanism():
    """Each switch changes the outcome of many of the cases that the reference checks."""
    off = dict.fromkeys((*OBSERVING_SWITCHES, "head_start", "max_tpot_miss_share", "keep_s"), False)
    seen = Counter()
    for seed in OBSERVING[:120]:
        cluster, workload, _ = random_inputs(seed)
        finish_s = Engine(cluster, workload).run().requests["finish_s"].tobytes()
        for name in filter(partial(getattr, cluster.policy), off):
            without = cluster._replace(policy=replace(cluster.policy, **{name: off[name]}))
            seen[name] += Engine(without, workload).run().requests["finish_s"].tobytes() != finish_s
    assert min(seen[name] for name in off) >= 5, seen


def test_matches_the_reference_when_a_step_cannot_review_all_of_tier_2(tmp_path):
    (tmp_path / "defer.py").write_text("def demote(request, budget_s):\n    return budget_s > 0.5\n")
    rng = random.Random(0)
    requests = [Req(0, rng.randint(20, 60), 2, rng.uniform(1, 6)) for _ in range(Switches().max_reviews + 50)]
    config = make_config("cascade", policy=own_policy(tmp_path / "defer.py"))
    inputs = engine_inputs(config, make_system(config), requests)
    assert Engine(*inputs).run().instances[0].promotions > 50
    assert_matches_the_reference(*inputs, requests)


def test_the_random_cases_reach_every_mechanism():
    seen = Counter()
    for seed in range(420):
        cluster, workload, _ = random_inputs(seed)
        engine = Engine(cluster, workload).run()
        seen.update(
            n
            for n in ("decode_preemptions", "spills", "promotions", "stalled_s")
            if engine.instances[n].any()
        )
        seen.update(n for n in (*COUNTS, *PARTS) if engine.requests[n].any())
        kind, preempts = cluster.types[0], engine.instances[0].preemptions
        parts = {
            "types": len(cluster.types) > 1,
            "loop": workload.concurrency,
            "waits": workload.waits.request,
            "no prefix caching": not kind.engine.prefix_caching,
            "API server": kind.system.api_request_s,
            "async preemption": preempts and kind.engine.async_scheduling,
            "preemption with a window": preempts and kind.system.window_bytes_per_token,
            "preemption with a state": preempts and kind.system.state_bytes,
            "every layer slides": kind.system.window_bytes_per_token == kind.system.kv_bytes_per_token,
        }
        seen.update(name for name, is_used in parts.items() if is_used)
    assert len(seen) == 13 + len(COUNTS) + len(PARTS) - 1  # only a fleet hands off
    assert min(seen.values()) >= 10, seen


def test_the_random_fleets_reach_every_mechanism():
    seen = Counter()
    for seed in FLEETS[:250]:
        cluster, workload, _ = random_inputs(seed)
        engine = Engine(cluster, workload).run()
        sim, requests, memory = engine.state, engine.requests, cluster.types[0].memory
        handed_off = sim.handoffs["prefiller"] != NONE
        parts = {
            cluster.settings.router: True,
            "hand-off": handed_off.any(),
            "local prefill": not handed_off.all(),
            "preempted decoder": handed_off.any() and engine.instances[0].preemptions,
            "async prefiller": handed_off.any() and cluster.types[-1].engine.async_scheduling,
            "reused reply": (requests["path_blocks"] > requests["input_tokens"] // 16).any(),
            "local restore": memory.pools == "local" and requests["restored_tokens"].any(),
            "restore beside writes": memory.timed_writes and requests["restored_tokens"].any(),
            "sessions in a closed loop": len(sim.sessions),
            "rejected turn": requests["rejected"][list(workload.waits.earlier)].any(),
        }
        seen.update(name for name, is_used in parts.items() if is_used)
    assert len(seen) == 9 + len(routing.ROUTERS)
    assert min(seen.values()) >= 10, seen


@pytest.mark.parametrize("seed", [*range(1000, 1010), *range(3100, 3106), *range(4000, 4004)])
def test_every_request_ends_once_and_its_time_parts_sum_to_ttft(seed):
    for each in range(100 * seed, 100 * seed + 100):
        assert_every_request_ends_once(*random_inputs(each)[:2])


def assert_every_request_ends_once(cluster, workload):
    engine = Engine(cluster, workload).run()
    requests = np.asarray(engine.requests)
    done = requests[~requests["rejected"]]
    assert engine.state.arrivals.ended == len(requests)
    assert np.isnan(requests["finish_s"]).tolist() == requests["rejected"].tolist()
    assert done["generated_tokens"].tolist() == done["output_tokens"].tolist()
    assert (done["arrival_s"] < done["first_token_s"]).all()
    assert (done["first_token_s"] <= done["finish_s"]).all()
    parts_s = sum(done[name] for name in PARTS)
    np.testing.assert_allclose(parts_s, done["first_token_s"] - done["sent_s"], atol=1e-9)
    for name in (
        "num_running",
        "num_tier2_running",
        "num_requests",
        "pending_tokens",
        "context_tokens",
        "active_tokens",
        "routed_tokens",
        "waiting_tokens",
        "num_reordered",
    ):
        assert not engine.instances[name].any(), name
    for instance in engine.instances:
        while kept.release_first(engine.state, instance):
            pass
    assert engine.instances["free_bytes"].tolist() == engine.instances["sizes"]["hbm_bytes"].tolist()


@pytest.mark.parametrize("seed", [*range(280, 340), *FLEETS[:60]])
def test_no_request_is_sent_before_its_waits_end_or_beyond_the_concurrency(seed):
    cluster, workload, _ = random_inputs(seed)
    workload = workload._replace(overhead_s=0.003)
    requests = Engine(cluster, workload).run().requests
    sent_s = requests["sent_s"]
    end_s = np.where(requests["rejected"], requests["arrival_s"], requests["finish_s"])
    assert (sent_s >= workload.send_s).all()
    for waiting, earlier, delay_s in zip(*workload.waits, strict=True):
        assert sent_s[waiting] >= end_s[earlier] + delay_s
    by_session = pd.DataFrame({"sent_s": sent_s, "end_s": end_s}).groupby(requests["session"])
    sent_s, end_s = by_session.sent_s.min().to_numpy(), by_session.end_s.max().to_numpy()
    in_flight = ((sent_s[:, None] >= sent_s) & (sent_s[:, None] < end_s)).sum(axis=1)
    assert in_flight.max() <= (workload.concurrency or math.inf)


@pytest.mark.parametrize("seed", [*range(2000, 2004), *range(3200, 3203), 4010, 4011])
def test_logging_and_skipping_steps_change_nothing(seed):
    """A logged instance goes through every step, and the others skip those that only decode."""
    for each in range(100 * seed, 100 * seed + 100):
        assert_logging_changes_nothing(*random_inputs(each))


def assert_logging_changes_nothing(cluster, workload, requests):
    plain = Engine(cluster, workload).run()
    everything = LogFilter(range(len(plain.instances)), requests=range(len(requests)), loads=True)
    logged = Engine(cluster, workload, everything).run()
    for ours, theirs in ((plain.requests, logged.requests), (plain.instances, logged.instances)):
        # Entries of HBM are numbered in the order in which they are made.
        for name in set(ours.dtype.names) - {"logged", "entry", "prompt_entry", "lru"}:
            assert repr(ours[name].tolist()) == repr(theirs[name].tolist()), name


def held_and_evictable(sim, instance):
    """Count an instance's blocks afresh, as the bytes that are pinned or private and the blocks that are evictable."""
    entries = np.asarray(sim.hbm.entries)
    entries = entries[entries["instance"] == instance.index]
    held = entries["cached_blocks"][entries["users"] > 0].sum() * instance.sizes.full_block_bytes
    r = instance.running.first
    while r != NONE:
        request = sim.requests[r]
        held += request.private_bytes
        if request.decoding:
            tokens = request.computed_tokens + instance.steps - request.decode_start_step
            tokens += instance.step_end_s < math.inf
            held += decode_bytes(instance.sizes, tokens) - decode_bytes(
                instance.sizes, request.computed_tokens
            )
        r = sim.running_links[r].next
    # A prefiller also holds what its decoders have yet to pull. An entry that it has released has another node.
    for r in np.flatnonzero(sim.handoffs["prefiller"] == instance.index):
        entry = sim.hbm.entries[sim.handoffs[r].entry]
        is_held = entry.users and (entry.node, entry.instance) == (sim.requests[r].node, instance.index)
        held += sim.handoffs[r].private_bytes * bool(is_held and sim.requests[r].stage != AT_PREFILLER)
    return held, entries["cached_blocks"][entries["users"] == 0].sum()


@pytest.mark.parametrize("seed", [*range(14), *range(280, 286), *FLEETS[:10], *OBSERVING[:6]])
def test_uncompiled_it_conserves_blocks_and_gives_the_same_bytes(seed):
    cluster, workload, requests = random_inputs(seed)
    if seed < 280:
        config, system, requests = random_case(seed)
        cluster, workload = engine_inputs(config, system, requests[:25])
    assert_conserves_blocks_uncompiled(cluster, workload)


def assert_conserves_blocks_uncompiled(cluster, workload):
    engine, compiled = Engine(cluster, workload, compiled=False), Engine(cluster, workload)
    sim = engine.state
    for until_s in [
        *np.linspace(0, np.nanmax(Engine(cluster, workload).run().requests["finish_s"]), 25),
        math.inf,
    ]:
        engine.run(until_s)
        for instance in sim.instances:
            held, evictable = held_and_evictable(sim, instance)
            assert evictable == instance.evictable_blocks
            assert evictable * instance.sizes.cached_block_bytes <= instance.free_bytes
            assert held + instance.free_bytes == instance.sizes.hbm_bytes
        for pool in (sim.dram, sim.nvme, sim.placements):
            for owner, usage in enumerate(pool.usage):
                held = pool.rows["cached_blocks"][pool.rows["owner"] == owner].sum()
                assert held == usage.used_blocks <= usage.capacity_blocks
        assert sim.requests.tobytes() == compiled.run(until_s).requests.tobytes()
    assert (
        sim.requests["finish_s"].tobytes() == Engine(cluster, workload).run().requests["finish_s"].tobytes()
    )


@pytest.mark.parametrize("seed", range(64))
def test_no_decision_uses_the_future(seed):
    """Lengthen one reply and drop late arrivals: what happened before either could be known stands."""
    config, system, requests = random_case(seed)
    system = system._replace(context_tokens=10**4, hbm_tokens=max(system.hbm_tokens, 800))
    requests[-1].slo_s = 0.001  # the tightest class is declared, but its one request is among those dropped
    cluster, whole = engine_inputs(config, system, requests)
    before = Engine(cluster, whole).run().requests
    changed, cut = len(requests) // 2, len(requests) * 3 // 4
    trace = whole.trace.take(np.arange(cut))
    trace.output_tokens[changed] += 50
    after = Engine(cluster, whole._replace(trace=trace, send_s=trace.arrival_s)).run().requests
    early = before["first_token_s"][:cut] < min(before["finish_s"][changed], requests[cut].arrival_s)
    assert after["first_token_s"][early].tolist() == before["first_token_s"][:cut][early].tolist()
