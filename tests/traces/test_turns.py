"""Tables whose rows are the turns of sessions."""

import re

import pandas as pd
import pytest

from cascade.errors import InputError
from cascade.resolve import resolve, to_config
from cascade.traces.stats import describe
from support.sessions import assert_sound, links, reply_blocks

TIMED = "session_id,time_s,input_tokens,output_tokens\n"
REPLAY = "session_id,arrival_time,round_idx,prefix_len,input_len,output_len,tool_wait_after_ms\n"


def turn(input_length, output_length=50, session_id="a", **others):
    return {"session_id": session_id, "input_length": input_length, "output_length": output_length} | others


def round_of(index, total, prefix, output, **seconds):
    events = [
        {"event_type": kind, "timestamp": f"2026-01-01T00:00:{s:06.3f}Z"} for kind, s in seconds.items()
    ]
    lengths = {"input_tokens_total": total, "prefix_tokens": prefix, "output_tokens": output}
    return {"session_id": "a", "round_index": index, "timing_events": events} | lengths


DELAYED = [turn(300, timestamp=0), turn(40, delay=4000), turn(60, delay=2500)]


def test_delays_beside_times_are_said_to_need_a_key(load, write):
    timed = [turn(300, timestamp=0), turn(400, timestamp=1000, delay=60_000)]
    assert any("load.turns=after_reply" in note for note in load(path=write(timed)).notes)
    assert not any("load.turns" in note for note in load(path=write(DELAYED)).notes)


def test_later_turns_with_delays_and_only_their_new_tokens(load, write):
    trace = load(path=write(DELAYED))
    assert (trace.input_tokens.tolist(), trace.arrival_s.tolist()) == ([300, 390, 500], [0, 4, 6.5])
    assert (links(trace), trace.after_reply) == ([(1, 0, 4), (2, 1, 2.5)], True)
    assert reply_blocks(trace) == [349 // 16, 439 // 16, 500 // 16]
    assert "is read as the new tokens only" in trace.notes[2]
    assert load(path=write(DELAYED), history="included").input_tokens.tolist() == [300, 40, 60]


@pytest.mark.parametrize(
    "content",
    [
        [turn(300), *DELAYED[1:]],
        [{"session_id": "a", "timestamp": 7, "turns": [turn(300), *DELAYED[1:]]}],
        [
            {
                "turns": [
                    {"isl": 300, "osl": 50},
                    {"isl": 40, "osl": 50, "delay": 4000},
                    {"isl": 60, "osl": 50, "delay": 2500},
                ]
            }
        ],
        "conversation_id,think_time,isl,osl\na,,300,50\na,4,40,50\na,2.5,60,50\n",
        "session_id;time;Delay (s);isl;osl\na;2026-01-01 10:00:00;;300;50\na;;4;40;50\na;;2,5;60;50\n",
        [DELAYED[0], turn(9, 0, delay=1000), turn(40, delay=3000), DELAYED[2]],
    ],
    ids=["no times", "a line a session", "no session id", "think_time", "date-times", "a failed turn"],
)
def test_other_ways_to_write_those_turns(load, write, assert_same_requests, content):
    assert_same_requests(load(path=write(content)), load(path=write(DELAYED, "plain.jsonl")))


def test_a_data_frame_has_turns_too(load, write, assert_same_requests):
    assert_same_requests(load(frame=pd.DataFrame(DELAYED)), load(path=write(DELAYED)))


def test_sessions_interleave_and_keep_their_order_on_ties(load, write):
    rows = [turn(10, timestamp=3000), turn(20, session_id="b", timestamp=1000), turn(70, delay=0), turn(130)]
    trace = load(
        path=write([*rows, turn(80, session_id="b", delay=2000), turn(5, session_id=None, timestamp=0)])
    )
    assert trace.input_tokens.tolist() == [5, 20, 10, 70, 130, 80]
    assert links(trace) == [(3, 2, 0), (4, 3, 0), (5, 1, 2)]


def test_turns_with_times_are_sent_at_those_times(load, write):
    trace = load(path=write(TIMED + "a,16,1300,500\na,0,100,500\nb,1,50,5\na,8,700,500\n"))
    assert (links(trace), trace.after_reply) == ([(2, 0, None), (3, 2, None)], False)
    assert reply_blocks(trace) == [599 // 16, 3, 1199 // 16, 1300 // 16]
    assert "prefix ids are minted for 2 later turns" in trace.notes[-1]


@pytest.mark.parametrize(("second", "shared"), [(192, 176), (191, 160), (160, 160), (159, 0)])
def test_a_turn_shares_as_much_history_as_it_can_hold(load, write, second, shared):
    trace = load(path=write(TIMED + f"a,0,160,32\na,1,{second},5\n"), history="included")
    assert describe(trace)["ideal_hit"] == shared / (160 + second)


@pytest.mark.parametrize(
    ("lengths", "prompts"),
    [([100, 200, 50], [100, 200, 50]), ([30, 30, 30], [30, 65, 100]), ([100, 10], [100, 115])],
    ids=["a compaction", "equal", "shrinking"],
)
def test_the_history_is_inferred(load, write, lengths, prompts):
    rows = [turn(length, 5, timestamp=at) for at, length in enumerate(lengths)]
    assert load(path=write(rows)).input_tokens.tolist() == prompts


def test_prompts_with_ids_are_whole_unless_the_key_says_otherwise(load, write):
    rows = [turn(512, 17, name, timestamp=0, hash_ids=[ids]) for name, ids in (("a", 1), ("b", 1), ("a", 2))]
    trace = load(path=write(rows))
    assert (trace.input_tokens.tolist(), reply_blocks(trace)) == ([512] * 3, None)
    assert "or set trace.history=added" in trace.notes[-1]
    added = load(path=write(rows), history="added")
    assert describe(added)["ideal_hit"] == (512 + 528) / (512 + 512 + 1041)


def test_ids_that_cover_the_reply(load, write):
    header = "arrived_at,num_prefill_tokens,num_decode_tokens,block_hash_ids,block_size,session_id\n"
    trace = load(
        path=write(header + f'0,64,64,"{list(range(8))}",16,1\n20,160,16,"{list(range(11))}",16,1\n')
    )
    assert (reply_blocks(trace), describe(trace)["ideal_hit"]) == ([7, 10], 112 / 224)


@pytest.mark.parametrize(("scope", "prompts"), [("local", 1), ("global", 2)])
def test_ids_may_be_local_to_a_session(load, write, scope, prompts):
    rows = [turn(512, 5, name, timestamp=0, hash_ids=[1], hash_id_scope=scope) for name in "aba"]
    assert describe(load(path=write(rows)))["ideal_hit"] == prompts / 3


def test_a_class_may_be_called_sum(load, write):
    assert len(load(path=write("class,time_s,isl,osl\nsum,0,5,1\nchat,1,5,1\nsum,2,5,1\n"))) == 3


def test_tenants(load, write):
    trace = load(
        path=write(
            "time_s,isl,osl,class,Tenant ID\n2,5,1,chat,zed\n1,5,1,batch,\n0,5,1,chat,amy\n3,5,1,chat,Zed\n"
        )
    )
    assert (trace.tenants, trace.tenant_id.tolist(), trace.turns) == (
        ("amy", "batch", "zed"),
        [0, 1, 2, 2],
        None,
    )
    path = write("time_s,isl,osl,user\n" + "".join(f"0,5,1,u{index}\n" for index in range(99)))
    assert (load(path=path).tenant_id, len(load(path=path, columns={"tenant": "user"}).tenants)) == (None, 99)


def test_tracelab_s_replay_file(load, write):
    trace = load(path=write(REPLAY + "7,500,1,176,24,9,0\n7,500,0,0,160,40,300\n8,600,0,64,36,9,0\n"))
    assert (trace.input_tokens.tolist(), trace.arrival_s.tolist()) == ([160, 100, 200], [0, 0.1, 0.3])
    assert (links(trace), trace.after_reply, reply_blocks(trace)) == ([(2, 0, 0.3)], True, [11, 6, 12])
    assert "64 tokens of prefixes are not in the turn before" in trace.notes[-1]


@pytest.mark.parametrize(("left_out", "second_s"), [(1, 0.3), (6, 0)], ids=["times", "waits"])
def test_tracelab_s_replay_file_without(load, write, left_out, second_s):
    rows = [line.split(",") for line in (REPLAY + "7,500,0,0,160,40,300\n7,500,1,176,24,9,0").splitlines()]
    trace = load(path=write("\n".join(",".join(row[:left_out] + row[left_out + 1 :]) for row in rows)))
    assert (trace.input_tokens.tolist(), trace.arrival_s.tolist()) == ([160, 200], [0, second_s])


def test_tracelab_s_rounds(load, write):
    rows = [
        round_of(0, 160, 0, 40, user_message=1, text=3, tool_call=4, usage_report=5),
        round_of(1, 320, 96, 40, user_message=6, tool_result=6.5, reasoning=8),
        round_of(2, 400, 336, 40, tool_result=10, text=11),
    ]
    trace = load(path=write(rows))
    assert (trace.arrival_s.tolist(), links(trace)) == ([0, 5.5, 9], [(1, 0, 2.5), (2, 1, 2)])
    assert (reply_blocks(trace), trace.after_reply) == ([10, 21, 25], False)
    assert describe(trace)["ideal_hit"] == (96 + 336) / 880


def test_a_stored_config_reads_rows_as_it_did(load, write):
    assert to_config(resolve("config", [])).trace.sessions
    trace = load(path=write(REPLAY + "7,5,0,0,160,40,300\n7,5,1,176,24,9,0\n"), sessions=False)
    assert (trace.input_tokens.tolist(), trace.turns, describe(trace)["ideal_hit"]) == ([160, 24], None, 0)
    with pytest.raises(InputError, match=":2: timestamp is missing"):
        load(path=write(DELAYED), sessions=False)


def test_bailian_s_conversations_are_not_sessions(load, write):
    rows = [turn(5, chat_id=at, parent_chat_id=1 - at, timestamp=at) for at in range(2)]
    trace = load(path=write([{key: row[key] for key in row if key != "session_id"} for row in rows]))
    assert (trace.conversation.tolist(), trace.turns) == ([0, 0], None)


@pytest.mark.parametrize(
    ("content", "note"),
    [
        (
            [round_of(0, 9, 0, 1, text=1), round_of(0, 9, 0, 1) | {"session_id": "b"}],
            "1 sessions have no time",
        ),
        ([*DELAYED, turn(9, timestamp=1)], "1 turns were due before the turn that they follow"),
        (REPLAY + "7,5,0,0,160,40,300\n" * 2, "1 rows repeat the round_idx before them"),
        ([turn(9, timestamp=0, wait_for=["itself"])], "wait_for cannot be read"),
        ("time_s,isl,osl,delay\n0,5,1,long\n", "delay is not read, since no row names a session"),
    ],
)
def test_oddities_get_a_note(load, write, content, note):
    assert_sound(trace := load(path=write(content)))
    assert note in "".join(trace.notes)


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        ([DELAYED[0], turn(9, delay=-1)], {}, ":2: delay -1 is negative"),
        ([DELAYED[0], *[turn(9, delay=9e12)] * 2], {}, "its delays add up to a time that is out of range"),
        ([turn(9, timestamp=0), turn(9)], {}, ":2: timestamp is missing"),
        (
            [*DELAYED, turn(9, session_id="b")],
            {},
            ":4: timestamp is missing, though this turn opens its session",
        ),
        ([turn(0, timestamp=0)], {}, ":1: input_length gives a prompt of 0 tokens"),
        ([turn(10**8, delay=0)] * 2, {}, ":2: input_length gives a prompt of 200,000,050 tokens"),
        ([turn(9, pause=1)], {"columns": {"delay": "pause"}}, "pause has no unit"),
        (
            [turn(9, timestamp=0, hash_id_scope="mine")],
            {},
            "hash_id_scope 'mine' is neither local nor global",
        ),
        ([{"turns": [{"text": "Hello"}]}], {}, ":1: turn 1 has text but no length"),
        ([{"turns": [turn(9)]}, {"turns": 3}], {}, ":2: turns must be a list of objects"),
        ("session_id;delay;isl;osl\na;;300;50\na;4.000;40;50\n", {}, ":3: delay '4.000' is ambiguous"),
        (TIMED + "a,0,9,1\na,8,9,1\nTotal,8,18,2\n,,,\n", {}, ":4: the row Total sums up the others"),
        ("time_s,isl,osl\n0,5,1\n", {"history": "added"}, "trace.history needs turns"),
        (DELAYED, {"history": "added", "sessions": False}, "need trace.sessions=true"),
        (REPLAY + "7,5,0,0,160,40,300\n", {"history": "added"}, "prefix_len gives the history"),
    ],
)
def test_bad_turns_are_refused(load, write, content, keys, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load(path=write(content), **keys)
