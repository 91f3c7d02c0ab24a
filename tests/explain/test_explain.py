"""Reading the event log. A step takes 1 ms a token and holds 100, as in the policies' own tests."""

import math
import random
from collections import Counter

import numpy as np
import pytest

from cascade.explain.log_reader import record
from cascade.explain.recording import Phase
from cascade.explain.rerun import Rerun
from cascade.explain.story import latest_request, tell
from cascade.explain.usage import usage
from cascade.sim.engine import Engine
from cascade.simulation import simulate
from sim.test_properties import TPOT_SLO_S, random_case
from support.cases import Req, make_config, make_slos, make_system, make_trace

PREFIX = tuple(range(10))
RETURNING = [Req(0, 160, ids=PREFIX), Req(1, 320)]  # they leave the prefix in NVMe alone
SMALL_MEMORY = {"hbm_tokens": 320, "dram_gb": 0.16, "nvme_gb": 10}


def rerun_of(requests, name, system=None, **sections):
    config = make_config(name, **sections)
    return simulated(config, make_system(config, **(system or {})), requests, 1)


def simulated(config, system, requests, tpot_slo_s=TPOT_SLO_S):
    trace, slos = make_trace(requests), make_slos(requests, tpot_slo_s)
    return Rerun(config, system, trace, slos, simulate(config, system, trace, slos))


def in_ms(parts):
    return {(part.phase, part.meanwhile): round(1e3 * part.time_s, 6) for part in parts}


def decided(story):
    return [(round(1e3 * (d.time_s - story.result["arrival_s"]), 6), d.action) for d in story.decisions][3:]


def test_a_wait_is_put_down_to_those_ahead():
    story = tell(rerun_of([Req(0, 300), Req(0.05, 100, 3), Req(0.06, 99)], "fcfs"), 1)
    assert in_ms(story.to_first_token) == {
        (Phase.TIER_1, "the step already under way"): 50,
        (Phase.TIER_1, "other prefills ran"): 200,
        (Phase.PREFILL, ""): 100,
    }
    assert [(each.request, each.computed_tokens) for each in story.ahead] == [(0, 200)]
    assert in_ms(story.after_first_token) == {
        (Phase.DECODE, "steps shared with prefills"): 100,
        (Phase.DECODE, "steps of decodes only"): 1,
    }
    assert decided(story) == [(250, "admitted"), (350, "first token"), (451, "finished")]


@pytest.mark.parametrize(
    ("limit", "reason"),
    [
        ({"engine": {"max_seqs": 1}}, "no slot for its tier"),
        ({"memory": {"hbm_tokens": 160}}, "no room in HBM"),
    ],
)
@pytest.mark.parametrize(("slo_s", "phase"), [(100, Phase.TIER_1), (0.001, Phase.TIER_2)])
def test_it_tells_a_want_of_slots_from_one_of_memory(limit, reason, slo_s, phase):
    story = tell(rerun_of([Req(0, 100, 31), Req(0.1, 100, slo_s=slo_s)], "cascade", **limit), 1)
    assert in_ms(story.to_first_token) == {(phase, reason): 30, (Phase.PREFILL, ""): 100}


def test_a_demotion_shows_the_budget_that_ran_out():
    trace = [Req(0, 100, slo_s=0.11), Req(0, 100, slo_s=0.12), Req(0, 100, slo_s=0.25)]
    story = tell(rerun_of(trace, "cascade", policy={"reserved_share": 0.0}), 1)
    assert decided(story) == [(100, "demoted"), (200, "admitted"), (300, "first token"), (300, "finished")]
    assert [d.budget_s for d in story.decisions[2:5]] == pytest.approx([0.02, -0.08, -0.18])


def test_a_bounded_restore_shows_what_was_passed_over():
    trace = [*RETURNING, Req(2, 170, slo_s=0.06, ids=PREFIX)]
    story = tell(rerun_of(trace, "cascade", memory=SMALL_MEMORY), 2)
    said = {each.action: each.detail for each in story.decisions}
    assert said["looked up"] == "0 tokens in HBM, 0 more in DRAM and 160 more in NVMe"
    assert said["staged"] == "64 tokens from NVMe to DRAM, due in 0.037 s"
    assert said["admitted"].endswith("restores 64 and computes 106, though DRAM or NVMe holds 96 of those")
    assert list(in_ms(story.to_first_token).values()) == [37, 9, 106]


def test_a_preempted_request_is_admitted_twice():
    trace = [Req(0, 300), Req(0.15, 300, slo_s=0.36)]
    story = tell(rerun_of(trace, "cascade", memory={"hbm_tokens": 304, "dram_gb": 10}), 0)
    assert decided(story)[:3] == [(0, "admitted"), (200, "preempted"), (500, "admitted")]
    assert story.decisions[4].detail.endswith("after 200 prompt tokens; DRAM holds 192 of its prompt")


def test_time_outside_the_engine_and_rejections_are_told_too():
    rerun = rerun_of([Req(0, 100), Req(1, 10**6)], "fcfs", {"request_overhead_s": 0.02})
    assert list(in_ms(tell(rerun, 0).to_first_token).values()) == [20, 100]
    assert [each.action for each in tell(rerun, 1).decisions] == ["rejected"]


def test_async_scheduling_and_the_api_server_show_in_a_wait():
    """It reaches the scheduler at 60 ms, in the first of three steps of 100 ms that start at 10 ms."""
    trace, system = [Req(0, 200), Req(0.05, 100)], {"api_request_s": 0.01}
    story = tell(rerun_of(trace, "fcfs", system, engine={"async_scheduling": True}), 1)
    assert in_ms(story.to_first_token) == {
        ("outside the engine", ""): 10,
        (Phase.TIER_1, "the step already under way"): 50,
        (Phase.OVERTAKEN, "a step that was already planned"): 100,
        (Phase.PREFILL, ""): 100,
    }


def test_a_window_shows_the_queue_hbm_and_links():
    # At 2 s a restore stalls the step: 85 ms on the NVMe link, then 21 ms on the DRAM link.
    trace = [*RETURNING, Req(2, 170, ids=PREFIX), Req(2.05, 20)]
    rerun = rerun_of(trace, "fcfs", memory=SMALL_MEMORY)
    rows, later = (usage(record(rerun, [0], start_s, start_s + 0.2)) for start_s in (2.0, 2.01))
    np.testing.assert_allclose(later[:-10], rows[10:], atol=1e-6)
    assert rows.nvme_busy.tolist() == pytest.approx([1] * 85 + [0] * 115)
    assert rows.dram_busy.tolist() == pytest.approx([0] * 85 + [1] * 21 + [0] * 94)
    assert rows.tier1.tolist() == pytest.approx([0] * 50 + [1] * 66 + [0] * 84)
    assert (rows.hbm_held[0], rows.hbm_cached[0]) == pytest.approx((11 / 20, 9 / 20))


@pytest.mark.parametrize("seed", range(32))
def test_the_log_agrees_with_the_engines_own_accounts(seed):
    config, system, requests = random_case(seed)
    config = config.changed({"load.concurrency": 5 if seed % 3 == 0 else None})
    rerun = simulated(config, system, requests)
    sim = Engine.from_config(*rerun[:4]).run()
    tracks = record(rerun, range(config.cluster.instances), 0, 1e3).tracks
    for instance, track in zip(sim.instances, tracks.values(), strict=True):
        assert sum(bool(step.decodes or step.chunks) for step in track.steps) == instance.steps
        assert sum(s.compute_start_s - s.start_s for s in track.steps) == pytest.approx(instance.stalled_s)
        for r, life in track.lives.items():
            request = sim.requests[r]
            starts_s, ends_s = zip(*(span[1:] for span in life.spans), strict=True)
            assert (request.arrival_s, *ends_s) == (*starts_s, request.finish_s)
            early = [span for span in life.spans if span.start_s < request.first_token_s]
            computing_s = sum(
                min(span.end_s, request.first_token_s) - span.start_s
                for span in early
                if span.phase == Phase.PREFILL
            )
            if not request.preemptions:
                assert computing_s + system.outside_s(request.input_tokens) == pytest.approx(
                    request.prefill_s
                )
            if r == max(track.lives):
                told_s = sum(part.time_s for part in tell(rerun, r).to_first_token)
                assert told_s == pytest.approx(request.first_token_s - request.sent_s)
            actions = Counter(each.action for each in life.decisions)
            assert (actions["preempted"], actions["first token"]) == (request.preemptions, 1)
            for link, tokens in (("DRAM", request.restored_tokens), ("NVMe", request.nvme_tokens)):
                assert sum(each.tokens.get(r, 0) for each in track.transfers[link]) == tokens
    assert sum(len(track.lives) for track in tracks.values()) == (~sim.requests["rejected"]).sum()


@pytest.mark.parametrize("seed", range(6))
def test_a_window_that_opens_midway_sees_the_same(seed):
    config, system, requests = random_case(seed)
    rerun, start_s = simulated(config, system, requests), requests[-1].arrival_s / 2 + math.pi / 1e4
    whole, part = (record(rerun, [0], s, start_s + 0.3).tracks[0] for s in (0, start_s))
    cut = {
        r: [span._replace(start_s=max(span.start_s, start_s)) for span in life.spans if span.end_s > start_s]
        for r, life in whole.lives.items()
    }
    assert {r: life.spans for r, life in part.lives.items()} == {
        r: spans for r, spans in cut.items() if spans
    }
    assert part.steps[1:] == [step for step in whole.steps if step.start_s > start_s]


APART = {
    "prefill_instances": 1,
    "kv_link_gb_s": 8,
}  # a block takes 2 ms on the link, and a transfer 1 ms more


def test_a_hand_off_is_told_at_the_prefiller_and_then_at_the_decoder():
    """Both prompts share one step, and the second then waits for the first one's transfer."""
    rerun = rerun_of([Req(0, 48)] * 2, "fcfs", cluster=APART | {"instances": 2})
    story = tell(rerun, 1)
    assert [(part.instance, part.phase, round(1e3 * part.time_s, 6)) for part in story.to_first_token] == [
        (2, Phase.PREFILL, 96),
        (1, Phase.LINK_WAIT, 7),
        (1, Phase.PULLING, 7),
        (1, Phase.PREFILL, 1),
    ]
    at_96_ms = [(96, action) for action in ("prefilled", "handed off", "looked up", "queued", "admitted")]
    assert decided(story) == [(0, "admitted"), *at_96_ms, (111, "first token"), (111, "finished")]
    assert story.decisions[-3].detail.startswith("pulls 48 tokens, due in 0.014 s")
    # The prefiller's track needs no decoder's to be recorded.
    recording = record(rerun, [2], 0, 0.2)
    assert recording.tracks[2].lives[1].spans[-1] == (Phase.HELD, 0.096, pytest.approx(0.11))
    assert usage(recording).kv_busy.tolist() == pytest.approx([0] * 96 + [1] * 14 + [0] * 90)


def test_under_a_duration_requests_go_by_their_rows_in_the_result():
    """The first session's second turn is never sent, so the result's rows are the engine's 0, 2 and 3."""
    requests = [Req(0, 10, session=0), Req(9, 20, session=0), Req(9, 300), Req(9, 50)]
    load = {"turns": "after_reply", "concurrency": 3, "duration_s": 0.2}
    story = tell(rerun_of(requests, "fcfs", load=load), 2)
    assert story.result["input_tokens"] == 50
    assert [(each.request, each.input_tokens) for each in story.ahead] == [(1, 300), (0, 10)]
    assert sum(in_ms(story.to_first_token).values()) == 360


def test_the_latest_request_is_not_sought_in_the_warm_up():
    assert latest_request(rerun_of([Req(0, 900), Req(2, 20), Req(3, 10)], "fcfs", load={"warmup_s": 1})) == 1


@pytest.mark.parametrize("seed", [*range(24), 178])  # in the last, a prefill goes on past the first token
def test_parts_sum_to_the_times_with_sessions_recycling_and_hand_offs(seed):
    (config, system, requests), rng = random_case(seed), random.Random(seed)
    for request in requests:
        request.session = rng.randrange(9)
    changes = {
        "cluster.prefill_instances": rng.randint(1, 2),
        "cluster.prefill_min_tokens": rng.choice([0, 100]),
        "cluster.kv_link_gb_s": rng.choice([0.9, 47]),
        "load.turns": "after_reply",
        "load.concurrency": rng.choice([None, 5, 12]),
        "load.duration_s": rng.choice([None, 3]),
    }
    rerun = simulated(config.changed(changes), system._replace(prefiller=system), requests)
    served = rerun.result.requests.query("status == 'completed'")
    for r in {*served.index[:: len(served) // 4 + 1], served.preemptions.idxmax()}:
        story, row = tell(rerun, r), served.loc[r]
        assert sum(part.time_s for part in story.to_first_token) == pytest.approx(row.ttft_s)
        assert sum(part.time_s for part in story.after_first_token) == pytest.approx(row.e2e_s - row.ttft_s)
        on_link = [
            part.time_s for part in story.to_first_token if part.phase in (Phase.LINK_WAIT, Phase.PULLING)
        ]
        assert sum(on_link) == pytest.approx(row.handoff_s)
