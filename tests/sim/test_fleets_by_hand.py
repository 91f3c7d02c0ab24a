"""Sessions, routers, local pools and hand-offs, worked out by hand. A step takes 1 ms a token, and a token 1 MB."""

from dataclasses import replace

import numpy as np
import pytest

from cascade.errors import InputError
from cascade.results.sessions import load_notes
from cascade.simulation import simulate
from cascade.traces.turns import Turns
from support.cases import Req, make_config, make_slos, make_system, make_trace, run_case

A, B = (1, 2, 3, 4), (5, 6, 7, 8)
# A block takes 2 ms on the link between instances, and a transfer 1 ms more.
APART = {"prefill_instances": 1, "kv_link_gb_s": 8}


def run(requests, turns=(), name="fcfs", system=None, after_reply=True, **sections):
    """`turns` has (request, earlier, think_s)."""
    config, trace = make_config(name, **sections), make_trace(requests)
    if turns:
        request, earlier, think_s = map(np.array, zip(*turns, strict=True))
        trace = replace(trace, turns=Turns(request, earlier, think_s.astype(float)), after_reply=after_reply)
    return simulate(config, make_system(config, **(system or {})), trace, make_slos(requests))


def ms(result, column):
    return (1e3 * result.requests[column]).round(6).tolist()


def test_a_turn_follows_the_reply_before_it_and_its_think_time():
    result = run([Req(0, 50, 11, session=0), Req(0, 80, 3, session=0)], [(1, 0, 2.0)])
    assert ms(result, "arrival_s") == [0, 2060]
    assert result.requests.turn.tolist() == [0, 1]
    assert (result.summary["sessions"], result.summary["session_mean_s"]) == (1, pytest.approx(2.142))


def test_sub_agents_run_together_and_the_next_turn_joins_them():
    requests = [Req(0, tokens, session=0) for tokens in (10, 30, 70, 20)]
    turns = [(1, 0, 0), (2, 0, 0), (3, 1, 0), (3, 2, 0)]
    two = {"instances": 2}
    assert ms(run(requests, [*turns, (3, 0, 0.05)], cluster=two), "arrival_s") == [0, 10, 10, 80]
    assert ms(run(requests, [*turns, (3, 0, 0.5)], cluster=two), "arrival_s") == [0, 10, 10, 510]


def test_idle_gaps_are_capped():
    requests = [Req(0, 10, session=0)] * 3
    assert ms(run(requests, [(1, 0, 900), (2, 1, 0.1)], load={"max_idle_s": 1}), "arrival_s") == [
        0,
        1010,
        1120,
    ]
    with pytest.raises(InputError, match="max_idle_s caps the think times"):
        run([Req(0, 10)], load={"max_idle_s": 1})


def test_a_turn_with_only_a_time_keeps_it_unless_the_reply_is_late():
    requests = [Req(0, 100, 901, session=0), Req(2, 10, session=0), Req(8, 10, session=0)]
    turns, fast = [(1, 0, np.nan), (2, 1, np.nan)], {"speedup": 4}
    recorded = run(requests, turns, after_reply=False, load=fast)
    assert (ms(recorded, "arrival_s"), recorded.summary["turns_before_reply"]) == ([0, 500, 2000], 1)
    assert ms(run(requests, turns, load=fast), "arrival_s") == [0, 1000, 2000]
    # A closed loop has no times to keep, so the gaps stand for think times.
    assert ms(run(requests, turns, after_reply=False, load={"concurrency": 1}), "arrival_s") == [
        0,
        3000,
        9010,
    ]


def test_rates_of_a_recycled_trace_are_over_the_measured_time():
    # A request takes 100 ms, so those of 100, 200 and 300 ms are measured.
    load = {"concurrency": 1, "duration_s": 0.35, "warmup_s": 0.05}
    summary = run([Req(0, 91, 10)], load=load).summary
    assert [summary[key] for key in ("span_s", "qps", "goodput_tok_s")] == pytest.approx([0.3, 10, 100])
    assert load_notes(summary) == []
    [note] = load_notes(run([Req(0, 91, 10)], load={"concurrency": 1, "duration_s": 0.05}).summary)
    assert "replies ran well past load.duration_s" in note


def test_session_times_get_a_note_where_most_sessions_are_cut():
    requests, turns = [Req(0, 10, session=0)] * 2, [(1, 0, 1.0)]
    [note] = load_notes(run(requests, turns, load={"concurrency": 1, "duration_s": 0.5}).summary)[:1]
    assert "0 whole sessions and leave out 1" in note
    assert load_notes(run(requests, turns, load={"concurrency": 1}).summary) == []


def test_following_replies_gets_a_note_where_there_are_no_sessions():
    result = run([Req(0, 10, session=0), Req(1, 10, session=1)], load={"turns": "after_reply"})
    assert load_notes(result.summary) == [
        "no request follows another, so each counts as a session of its own."
    ]


def test_a_rejected_turn_does_not_stop_its_session():
    requests = [Req(0, 10, session=0), Req(0, 10**6, session=0), Req(0, 10, session=0), Req(0, 10)]
    result = run(requests, [(1, 0, 0.1), (2, 1, 0.1)], load={"concurrency": 1})
    assert ms(result, "arrival_s") == [0, 110, 210, 220]
    assert result.summary["rejected"] == 1


def test_a_closed_loop_counts_sessions_and_a_thinking_one_keeps_its_place():
    requests = [Req(0, 10, session=s) for s in (0, 1, 2, 0, 1)]
    result = run(requests, [(3, 0, 1.0), (4, 1, 0.5)], load={"concurrency": 2})
    assert ms(result, "arrival_s") == [0, 0, 530, 1020, 520]


def test_a_duration_recycles_sessions_with_fresh_ids_and_a_warm_up_is_not_measured():
    requests = [Req(0, 65, ids=A, session=0), Req(0, 65, ids=A, session=0)]
    result = run(requests, [(1, 0, 0.034)], load={"concurrency": 1, "duration_s": 0.95, "warmup_s": 0.25})
    # A session takes 65 + 34 + 1 ms. The tenth is cut while it thinks.
    assert result.requests.session.tolist() == np.repeat(range(10), 2)[:19].tolist()
    assert result.requests.cached_tokens.tolist() == ([0, 64] * 10)[:19]
    summary = result.summary
    assert (summary["warmup_requests"], summary["requests"]) == (5, 14)
    assert (summary["sessions"], summary["sessions_cut"], summary["session_mean_s"]) == (
        6,
        2,
        pytest.approx(0.1),
    )
    assert len(result.steps) == 19


def test_a_duration_that_cannot_pass_is_an_error():
    with pytest.raises(InputError, match="every request is rejected"):
        run([Req(0, 10**6)], load={"concurrency": 1, "duration_s": 5})
    with pytest.raises(InputError, match="no request is sent after"):
        run([Req(0, 10)], load={"warmup_s": 5})


@pytest.mark.parametrize(("memory", "restored"), [({}, 0), ({"hbm_tokens": 192, "dram_gb": 9}, 112)])
def test_a_reply_is_cached_where_the_next_turn_goes_on_from_it(memory, restored):
    # The reply's last token has no KV, so seven of its eight blocks are full.
    trace = [Req(0, 64, 64, ids=A + B), Req(1, 192), Req(2, 160, ids=(*A, *B, 9, 10))]
    requests, _ = run_case(trace, memory=memory)
    assert (requests.cached_tokens[2], requests.restored_tokens[2]) == (112, restored)


def placed(trace, router, instances=2, **cluster):
    return run_case(trace, cluster={"instances": instances, "router": router, **cluster})[0].instance.tolist()


def test_idle_instances_take_turns():
    trace = [Req(second, 20) for second in range(5)]
    assert placed(trace, "cache_aware", 3) == placed(trace, "least_requests", 3) == [0, 1, 2, 0, 1]
    assert placed(trace, "cache_aware", 3, ties="first") == [0] * 5


def test_spread_ties_let_every_cache_fill():
    # Eight prompts, three times over. One instance holds two of them.
    trace = [Req(second, 65, ids=(second % 8, 1, 2, 3)) for second in range(24)]
    for ties, cached in (("in_turn", 16 * 64), ("first", 0)):
        requests, _ = run_case(trace, cluster={"instances": 4, "ties": ties}, memory={"hbm_tokens": 160})
        assert requests.cached_tokens.sum() == cached


def test_least_requests_herds_on_a_stale_reading():
    trace = [Req(0, 10, 5000), Req(1.1, 10, 5000), Req(1.2, 10, 5000), Req(1.3, 10, 5000), Req(2.1, 10)]
    assert placed(trace, "least_requests") == [0, 1, 0, 1, 0]
    assert placed(trace, "least_requests", signal_delay_s=1) == [0, 1, 1, 1, 0]


def test_a_session_stays_on_its_instance_and_random_follows_the_seed():
    trace = [Req(turn, 20, session=session) for turn in range(3) for session in range(40)]
    first, *later = np.reshape(placed(trace, "session", 4), (3, 40)).tolist()
    assert later == [first, first]
    assert set(first) == {0, 1, 2, 3}
    draws = [
        run_case(trace, seed=s, cluster={"instances": 4, "router": "random"})[0].instance for s in (0, 0, 1)
    ]
    assert draws[0].equals(draws[1])
    assert not draws[0].equals(draws[2])
    assert draws[0].value_counts().min() >= 20


def test_llm_d_follows_its_own_placements_until_the_queue_and_the_cache_outweigh_them():
    # The 3 points of a full match outweigh the queue's 2, until over half of the KV cache is in use too.
    def last_stays(held_tokens):
        trace = [Req(0, held_tokens, 50, ids=A), Req(0.001, 65, ids=A), Req(0.06, 65, ids=A)]
        sizes = {"engine": {"max_seqs": 1, "token_budget": 900}, "memory": {"hbm_tokens": 1600}}
        first, second, last = run_case(trace, cluster={"instances": 2, "router": "llm_d"}, **sizes)[
            0
        ].instance
        assert second == first  # nothing is cached there yet, and the metrics are still those of time 0
        return last == first

    assert last_stays(784)
    assert not last_stays(816)


def test_dynamo_credits_a_hit_by_its_tier_against_the_decode_load():
    def last(decode_tokens, **memory):
        # The third request pushes the prefix out of HBM if that is small. The fourth then decodes there.
        trace = [
            Req(0, 64, ids=A),
            Req(1, 1),
            Req(2, 256),
            Req(3, 1),
            Req(4, decode_tokens, 150),
            Req(4.1, 65, ids=A),
        ]
        cluster = {"instances": 2, "router": "dynamo"}
        return run_case(trace, cluster=cluster, memory={"pools": "local", **memory})[0].instance[5]

    assert [last(63), last(65)] == [0, 1]
    assert [last(tokens, hbm_tokens=256, dram_gb=9) for tokens in (47, 49)] == [0, 1]
    assert [last(tokens, hbm_tokens=256, nvme_gb=9) for tokens in (15, 17)] == [0, 1]


def test_dynamo_counts_a_block_that_unfinished_prompts_share_once():
    # Instance 0 decodes the prefix and n tokens more. Joining it costs 1 + (64 + n + 1), against 65 + 65.
    def second(more_tokens):
        return placed([Req(0, 64 + more_tokens, 500, ids=A), Req(0.2, 65, ids=A)], "dynamo")[1]

    assert [second(63), second(65)] == [0, 1]


def test_sglang_takes_a_long_match_until_the_load_is_out_of_balance():
    assert placed([Req(0, 64, 99, ids=A), Req(0, 213, ids=A), Req(0, 214, ids=A)], "sglang") == [0, 0, 1]
    assert placed([Req(0, 65, 99, ids=A)] * 66, "sglang") == [0] * 65 + [1]


def test_a_local_pool_serves_only_its_own_instance():
    trace = [Req(0, 65, ids=A), Req(1, 65, ids=A)]
    for pools, cached in (("shared", 64), ("local", 0)):
        cluster, memory = {"instances": 2, "router": "round_robin"}, {"dram_gb": 9, "pools": pools}
        assert run_case(trace, cluster=cluster, memory=memory)[0].cached_tokens[1] == cached


def test_a_restore_waits_behind_a_timed_write():
    # The second prompt's 6 blocks are written from 1.096 s, for 13 ms. Reading 4 blocks takes 9 ms.
    trace = [Req(0, 64, ids=A), Req(1, 96), Req(1.1, 65, ids=A)]
    for timed, restore_ms in ((False, 9), (True, 18)):
        memory = {"hbm_tokens": 96, "dram_gb": 9, "timed_writes": timed}
        assert run_case(trace, memory=memory)[0].restore_ms[2] == restore_ms


def test_the_decoder_pulls_what_it_lacks_and_gives_the_first_token():
    result = run([Req(0, 70, 5, ids=A), Req(1, 100, ids=A), Req(2, 79, ids=A)], cluster=APART)
    # 70 tokens, 5 blocks and the last token again; 36, 3 and 1; and 15 tokens, too few to hand off.
    assert ms(result, "ttft_s") == [70 + 11 + 1, 36 + 7 + 1, 15]
    assert ms(result, "handoff_s") == [11, 7, 0]
    assert ms(result, "idle_ttft_s") == ms(result, "prefill_s") == [71, 37, 15]
    assert ms(result, "e2e_s")[0] == 86
    assert result.requests.prefill_instance.tolist() == [1, 1, -1]
    assert result.requests.cached_tokens.tolist() == [0, 64, 64]


def test_transfers_take_the_link_in_turn_and_a_slow_one_is_the_cause():
    result = run([Req(0, 48, slo_s=0.105)] * 2, cluster=APART | {"instances": 2})
    assert ms(result, "handoff_s") == [7, 14]
    assert result.requests.cause.fillna("").tolist() == ["", "handoff"]
    assert result.summary["violations_by_cause"]["handoff"] == 1


def test_a_full_decoder_keeps_the_prefillers_blocks_held():
    # The decoder's one slot is busy until 154 ms. The second prompt fills the prefiller until it has been pulled.
    trace = [Req(0, 32, 117), Req(0.04, 96), Req(0.05, 96)]
    cluster = APART | {"prefill_max_seqs": 8}
    result = run(trace, cluster=cluster, engine={"max_seqs": 1}, memory={"hbm_tokens": 160})
    first_token_ms = np.add(ms(result, "arrival_s"), ms(result, "ttft_s")).tolist()
    assert first_token_ms == [38, 154 + 13 + 1, 154 + 13 + 96 + 13 + 1]
    assert ms(result, "queue_s") == [0, 18, 117]


def test_the_prefiller_has_its_own_limits_and_its_budget_leaves_time_for_the_hand_off():
    cluster = APART | {"prefill_token_budget": 32}
    result = run([Req(0, 64, slo_s=0.073), Req(1, 64, slo_s=0.075)], name="cascade", cluster=cluster)
    assert result.requests.tier.tolist() == [2, 1]  # each needs 64 + 9 + 1 ms
    assert result.steps.query("instance == 1").prefill_tokens.tolist() == [32] * 4
