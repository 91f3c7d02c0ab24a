"""Weka's format, which AgentX shares, and the stand-in for its corpus."""

import gzip
import json
import re

import numpy as np
import pytest

from cascade.cli.main import main
from cascade.errors import InputError
from cascade.traces import limits
from cascade.traces.stats import describe
from support.sessions import assert_sound, links


def request(t, ids, api_time=1.0, **others):
    lengths = {"in": 64 * len(ids) + 40, "out": 10}
    return {"t": t, "type": "n", "model": "m", **lengths, "hash_ids": ids, "api_time": api_time} | others


def subagent(t, *requests, **others):
    return {"t": t, "type": "subagent", "status": "completed", "requests": requests} | others


def session(*requests, name="a", **others):
    return {"id": name, "block_size": 64, "hash_id_scope": "local", "requests": requests} | others


PAIR = [
    session(request(0, [1, 2]), request(9, [1, 2, 3], think_time=7.5, out=0), request(20, [1, 22])),
    session(request(0, [1, 2]), name="b"),
]


def test_sessions_start_together_and_share_nothing(load, write):
    trace = load(path=write(PAIR))
    assert (trace.arrival_s.tolist(), trace.conversation.tolist()) == ([0, 0, 9, 20], [0, 1, 0, 0])
    assert (links(trace), trace.after_reply) == ([(2, 0, 7.5), (3, 2, 10)], True)
    assert (trace.output_tokens.tolist(), trace.tree.reply_leaf) == ([10, 10, 0, 10], None)
    assert describe(trace)["ideal_hit"] == 3 * 64 / (9 * 64 + 160)


@pytest.mark.parametrize(
    "files",
    [
        {"all.gz": gzip.compress("\n\n".join(map(json.dumps, PAIR)).encode())},
        {
            "all.json": "\r\n".join(json.dumps(each, indent=2, sort_keys=True) for each in PAIR).encode(
                "utf-16"
            )
        },
        {"all.json": "".join(map(json.dumps, PAIR))},
        {"all.json": json.dumps(PAIR, indent=1)},
        {"all.json": "\n".join(map(json.dumps, PAIR)).replace("64,", "64.0,").replace("10,", '"10",')},
        {"all.json": re.sub(r"(?<=[\[ ])(\d+)(?=, \d|\])", r'"x\1"', "\n".join(map(json.dumps, PAIR)))},
        {
            "f/1.json": json.dumps(PAIR[0], indent=0),
            "f/2.jsonl": PAIR[1:],
            "f/README.md": "A",
            "f/._1.json": "\0",
        },
    ],
    ids=["gzipped", "pretty", "joined", "array", "loose numbers", "text ids", "folder"],
)
def test_however_they_were_saved(load, write, assert_same_requests, files):
    path, *others = [write(content, name) for name, content in files.items()]
    assert_same_requests(load(path=path.parent if others else path), load(path=write(PAIR)))


def test_a_folder_is_read_again_when_a_file_changes(load, write):
    folder = write(PAIR[:1], "f/1.json").parent
    assert len(load(path=folder)) == 3
    write(PAIR[1:], "f/2.json")
    assert len(load(path=folder)) == 4


@pytest.mark.parametrize(
    ("markers", "origins"),
    [((2, 3), (2, 3)), ((2, 3), (0, 0)), ((7, 8), (0, 0))],
    ids=["absolute", "relative", "markers at the end"],
)
def test_sub_agents_fork_and_join(load, write, markers, origins):
    children = [
        subagent(t, request(origin, [ids]), request(origin + 4, [ids, 9], think_time=3), duration_ms=5000)
        for t, origin, ids in zip(markers, origins, (5, 6), strict=True)
    ]
    trace = load(path=write([session(request(0, [1]), *children, request(9, [1, 2], think_time=8))]))
    assert (trace.arrival_s.tolist(), set(trace.conversation)) == ([0, 2, 3, 6, 7, 9], {0})
    assert links(trace) == [(1, 0, 1), (2, 0, 2), (3, 1, 3), (4, 2, 3), (5, 0, 8), (5, 3, 0), (5, 4, 0)]


def test_nothing_waits_for_a_sub_agent_in_the_background(load, write):
    launched = subagent(2, request(2, [5]), status="async_launched")
    trace = load(
        path=write([session(request(0, [1]), launched, request(4, [1, 2]), subagent(6, request(6, [6])))])
    )
    assert links(trace) == [(1, 0, 1), (2, 0, 3), (3, 2, 1)]


def test_interleaved_agents_run_side_by_side(load, write):
    requests = [
        request(0, [1, 2, 3]),
        request(2, [1, 2, 50], 2),
        request(2.5, [1, 2, 60], 3),
        request(5, [1, 2, 50, 51], 6),
        request(9, [1, 2, 3, 4]),
        request(12, [1, 2, 3, 4, 5]),
    ]
    trace = load(path=write([session(*requests)]))
    assert links(trace) == [(1, 0, 1), (2, 0, 1.5), (3, 1, 1), (4, 0, 8), (4, 2, 0), (5, 3, 0), (5, 4, 2)]
    assert trace.notes[1].endswith("is read as a fork")


def test_a_compaction_continues_its_own_chain(load, write):
    requests = [
        request(0, [1, 2, 3]),
        request(0.5, [7], 9, model="small"),
        request(3, [1, 9]),
        request(5, [1, 9, 8]),
    ]
    assert links(load(path=write([session(*requests)]))) == [(2, 0, 2), (3, 2, 1)]


@pytest.mark.parametrize(
    ("sessions", "note"),
    [
        ([session(subagent(0, request(0, [5])), request(3, [1]))], "1 sub-agents have no turn before them"),
        ([session(request(0, [1]), request(3, [1], think_time=-2))], "1 negative think_time"),
        ([session(request(0, [1], None), request(3, [1]))], "1 requests have no think_time"),
        (
            [session(request(0, [1]), subagent(2, request(9, [5])), request(3, [1]))],
            "1 turns were sent before",
        ),
        ([session(request(3, [1]), request(0, [1]))], "1 lists of requests were out of time order"),
        ([session(request(0, [1]), request(3, []) | {"in": 0})], "skipped 1 requests"),
        ([session(request(0, []) | {"in": 99})], "1 prompts have no prefix ids"),
        ([PAIR[1], session()], "skipped 1 sessions"),
        ([PAIR[1], PAIR[1]], "1 sessions repeat the id of another"),
    ],
)
def test_oddities_get_a_note(load, write, sessions, note):
    assert_sound(trace := load(path=write(sessions)))
    assert note in "".join(trace.notes)


def nested(depth):
    return '{"requests": [' + '{"t": 0, "type": "subagent", "requests": [' * depth + "]}" * (depth + 1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([PAIR[0], session(request(-1, [1]))], ":2: not a session in Weka's format: Expected `float` >= 0.0"),
        ([session(request(0, [1], out=10**9))], "`$.requests[0].out`"),
        ([session({"t": 0, "in": 5})], ":1: the entry at t=0 needs `in` and `out`"),
        ([session(request(0, [1, None]))], ":1: hash_ids of the request at t=0 holds None"),
        ([session(request(0, [1]), block_size=16)], "has 1 hash_ids, but 104 tokens in blocks of 16 need 6"),
        ([session(request(0, [1]), hash_id_scope="global")], "only local ids are read"),
        ([session(request("nan", [1]))], "not a session in Weka's format"),
        ([session()], "no session has any request"),
        (json.dumps(PAIR[0])[:-9], ":1: invalid JSON"),
        (nested(18), "nested over 16 deep"),
        (nested(100_000), "nested too deeply"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_bad_sessions_are_refused(load, write, content, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load(path=write(content))


@pytest.mark.parametrize(
    "keys", [{"time_unit": "ms"}, {"history": "added"}, {"block_tokens": 16}, {"sessions": False}]
)
def test_a_key_that_does_not_apply_is_refused(load, write, keys):
    with pytest.raises(InputError, match=f"trace.{min(keys)}"):
        load(path=write(PAIR), **keys)


@pytest.mark.parametrize(
    ("limit", "value"), [("MAX_ROWS", 3), ("MAX_BYTES", 500), ("MAX_SESSION_REQUESTS", 2)]
)
def test_the_limits_hold_for_a_whole_folder(load, write, monkeypatch, limit, value):
    write(PAIR[:1], "f/1.json")
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(InputError, match="over the limit"):
        load(path=write(PAIR[1:], "f/2.json").parent)


@pytest.mark.parametrize(
    ("name", "totals", "ideal_hit"),
    [
        ("sessions.jsonl.gz", (153, 9_191 + 218, 2, 2_007, 949_400_558, 4_061_142), 0.958),
        ("folder", (3, 38 + 44, 0, 3, 4_056_702, 37_371), 0.848),
    ],
)
def test_the_real_sessions(load, real_traces, name, totals, ideal_hit):
    if not (path := real_traces / "weka" / name).exists():
        pytest.skip("needs a sample of Weka's sessions in CASCADE_TRACES")
    assert_sound(trace := load(path=path))
    row, extremes = (
        describe(trace),
        ((trace.output_tokens == 0).sum(), (trace.input_tokens + trace.output_tokens > 131_072).sum()),
    )
    assert (row["sessions"], row["requests"], *extremes, row["input_tokens"], row["output_tokens"]) == totals
    assert row["ideal_hit"] == pytest.approx(ideal_hit, abs=0.0005)
    assert len(set(trace.turns.request)) == len(trace) - row["sessions"]


@pytest.mark.parametrize("seed", range(2))
def test_the_stand_in_has_the_published_figures(load, seed):
    assert_sound(trace := load("agentic", seed))
    assert (len(trace), trace.synthetic, trace.after_reply) == (50_000, True, True)
    published = [
        (trace.input_tokens, [43_308, 104_644, 235_882, 500_022]),
        (trace.output_tokens, [105, 216, 899, 3_663]),
        (trace.turns.think_s, [4, 10, 166, 3_029]),
        (np.bincount(trace.conversation), [7, 45, 156, 330]),
    ]
    for values, percentiles in published:
        assert np.percentile(values, [10, 50, 90, 99]) == pytest.approx(percentiles, rel=0.1)
    assert describe(trace)["ideal_hit"] == pytest.approx(0.96, abs=0.01)
    joins = np.bincount(trace.turns.request, minlength=len(trace)) > 1
    assert len(set(trace.conversation[joins])) == 20


@pytest.mark.parametrize("requests", [300, 60_000])
def test_the_stand_in_scales(load, requests):
    assert_sound(trace := load("agentic", requests=requests, input_scale=0.1))
    assert len(trace) == pytest.approx(requests, abs=1)
    assert (trace.input_tokens.max() < 90_000, describe(trace)["ideal_hit"] > 0.9) == (True, True)


def test_the_exported_stand_in_reads_back_the_same(load):
    trace = load("agentic", 1, requests=600)
    assert np.bincount(trace.turns.request).max() > 1
    assert main(["trace", "trace=agentic", "trace.requests=600", "seed=1", "export=out"]) == 0
    again = load(path="out/agentic.jsonl")
    assert (describe(again), again.synthetic, links(again)) == (describe(trace), True, links(trace))
