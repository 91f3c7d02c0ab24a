"""Seeded property tests of the readers."""

import csv
import gzip
import io
import json
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from hypothesis import given, settings
from hypothesis import strategies as st

from cascade.config.schema import TraceConfig
from cascade.errors import InputError
from cascade.traces.readers import read_trace
from support.logs import LAYOUTS, SAVINGS
from support.sessions import assert_sound

CONFIG = TraceConfig("", None, None, "table", 1.0, sessions=True)
START = datetime(2024, 3, 31, tzinfo=UTC)
ROWS = [
    {
        "timestamp": 250.5 * i,
        "input_length": 600 + i,
        "output_length": i,
        "hash_ids": [1, i],
        "class": "ab"[i % 2],
    }
    for i in range(4)
]


def read(content):
    Path("trace").write_bytes(content)
    return read_trace("trace", {"default": Path("trace")}, CONFIG)


def as_csv(rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows([rows[0], *map(dict.values, rows)])
    return text.getvalue()


def as_jsonl(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def as_parquet(rows):
    pq.write_table(pa.Table.from_pylist(rows), file := io.BytesIO())
    return file.getvalue()


def is_sound_or_refused(content):
    with suppress(InputError):
        trace = read(content)
        assert_sound(trace)
        assert trace.output_tokens.min() >= 1 or "Weka format" in trace.notes[0]


TIMES = {  # from microseconds
    "arrival (s)": lambda us: f"{us // 10**6}.{us % 10**6:06}",
    "arrival_us": lambda us: us,
    "created": lambda us: int(START.timestamp()) * 10**6 + us,
    "time": lambda us: (
        (START + timedelta(microseconds=us)).astimezone(timezone(timedelta(hours=us % 9 - 4))).isoformat()
    ),
}
REQUESTS = st.tuples(
    st.integers(0, 10**10),
    st.integers(1, 10**6),
    st.integers(1, 10**4),
    st.sampled_from(["chat", "NA", "1,5", 'a "b"; c', "Été", "代码"]),
)


@settings(max_examples=120)
@given(st.lists(REQUESTS, min_size=1, max_size=6, unique_by=lambda request: request[0]), st.data())
def test_any_way_of_saving_gives_the_same_requests(requests, data):
    def either(*choices):
        return data.draw(st.sampled_from(choices))

    time, kind = either(*TIMES), either("parquet", "jsonl", ",", ";", "\t", "|")
    spell, number = (
        either(str, str.upper, lambda name: f" {name.replace('_', ' ').title()}"),
        either(int, str, float),
    )
    names = [spell(name) for name in (time, "input_tokens", "completion_tokens", "class")]
    rows = [
        dict(zip(names, (TIMES[time](us), number(i), number(o), c), strict=True)) for us, i, o, c in requests
    ]
    if kind == "parquet":
        content = as_parquet(rows)
    else:
        text = as_jsonl(rows) if kind == "jsonl" else as_csv(rows, kind)
        text = either("", "Requests, March\n\n") + (text.replace(".", ",") if kind == ";" else text)
        text = text.replace("\n", either("\n", "\r\n", "\r", "\n\n"))
        content = text.encode(either("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"))
    trace = read(either(bytes, gzip.compress)(content))

    first_us = min(requests)[0]
    got = zip(
        trace.arrival_s,
        trace.input_tokens,
        trace.output_tokens,
        np.take(trace.classes, trace.class_id),
        strict=True,
    )
    assert list(got) == [((us - first_us) / 10**6, *rest) for us, *rest in sorted(requests)]


@settings(max_examples=150)
@given(
    st.lists(REQUESTS, min_size=1, max_size=5, unique_by=lambda request: request[0]),
    st.sampled_from(list(LAYOUTS)),
    st.sampled_from(list(SAVINGS)),
    st.data(),
)
def test_any_layout_saved_in_any_way_gives_the_same_requests(requests, layout, saving, data):
    requests = [request[:3] for request in requests]
    text = data.draw(st.sampled_from(["", "// a comment\n\n"])) + SAVINGS[saving](
        LAYOUTS[layout][1](requests)
    )
    text = text.replace("\n", data.draw(st.sampled_from(["\n", "\r\n", "\n\n"])))
    content = text.encode(data.draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])))
    trace = read(data.draw(st.sampled_from([bytes, gzip.compress]))(content))

    first_ms = min(requests)[0]
    got = zip(trace.arrival_s, trace.input_tokens, trace.output_tokens, strict=True)
    assert list(got) == [((ms - first_ms) / 1000, *rest) for ms, *rest in sorted(requests)]


def weka_request(t, ids, **others):
    return {"t": t, "type": "n", "in": 16 * len(ids), "out": 9, "hash_ids": ids, "api_time": 1.5} | others


EVENTS = [
    {"event_type": "tool_result", "timestamp": "2026-01-01T00:00:01Z"},
    {"event_type": "text", "timestamp": "2026-01-01T00:00:02Z"},
]
TURN = {"input_length": 40, "output_length": 30}
ROUND = {"session_id": "a", "input_tokens_total": 90, "prefix_tokens": 40, "output_tokens": 9}
REPLAYED = {"session_id": 1, "arrival_time": 5, "input_len": 40, "output_len": 9, "tool_wait_after_ms": 7}
MARKER = {
    "t": 2,
    "type": "subagent",
    "duration_ms": 900,
    "requests": [weka_request(0, [7]), weka_request(2, [7, 8])],
}
SESSIONS = [
    [
        {
            "id": "a",
            "block_size": 16,
            "requests": [weka_request(0, [1]), MARKER, weka_request(9, [1, 2], think_time=4)],
        }
    ],
    [
        TURN | {"session_id": "a", "tenant": "t"} | time
        for time in ({"timestamp": 5}, {"delay": 9}, {"delay": 0.5})
    ],
    [{"session_id": "a", "turns": [TURN | {"timestamp": 3}, TURN | {"delay": 9}]}, {"turns": [TURN]}],
    [ROUND | {"round_index": index, "timing_events": EVENTS} for index in range(3)],
    [REPLAYED | {"round_idx": index, "prefix_len": 49 * index} for index in range(3)],
]
SUB_REQUEST = {
    "input_toks": 2,
    "output_toks": 1,
    "input_tok_ids": [4, 5],
    "output_tok_ids": [6],
    "tool_duration_ns": 9,
}
GROUPED = {
    "session_id": "a",
    "prefix_group": "g",
    "prefix_length": 32,
    "input_tokens": 40,
    "output_tokens": 30,
}
SESSIONS += [
    [{"session_id": "a", "arrival_time_ns": 5, "sub_requests": [SUB_REQUEST] * 2}],
    [
        GROUPED | {"arrival_time_us": at, "input_tokens_reset": reset}
        for at, reset in enumerate([None, 20, None])
    ],
    *(objects([(0, 70, 9), (1500, 90, 9)]) for _, objects in LAYOUTS.values()),
]
FILES = [as_csv(ROWS).encode(), as_jsonl(ROWS).encode(), as_parquet(ROWS), as_csv(ROWS, ";").encode("utf-16")]
FILES += [*(as_jsonl(rows).encode() for rows in SESSIONS), json.dumps(SESSIONS[0][0], indent=1).encode()]
FILES += [SAVINGS["indented array"](rows).encode() for rows in SESSIONS[-6:]]
SPLINTERS = st.binary(max_size=3) | st.sampled_from([*(bytes([c]) for c in b'"\n,;-.e[]{}9'), b"9" * 5000])


@settings(max_examples=500)
@given(
    st.sampled_from([*FILES, gzip.compress(FILES[0], mtime=0)]),
    st.lists(st.tuples(st.integers(0, 10**6), st.integers(0, 3), SPLINTERS), min_size=1, max_size=3),
)
def test_damaged_bytes_give_a_sound_trace_or_a_message(content, edits):
    for place, length, splinter in edits:
        place %= len(content)
        content = content[:place] + splinter + content[place + length :]
    is_sound_or_refused(content)


ODD = [
    "1e400",
    "1e-999999999",
    "sNaN",
    "1_0",
    "²",
    "٣",
    "0000-00-00 00:00",
    "9999-12-31 23:59-23:59",
    "[1",
    "1:",
]
SCALARS = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.sampled_from(ODD)
    | st.text("0123,.-e :é\0\ud800")
)


@settings(max_examples=300)
@given(
    st.integers(0, 3),
    st.sampled_from([*ROWS[0], "session_id", "block_size"]),
    SCALARS | st.lists(SCALARS, max_size=3) | st.just({"a": 1}),
)
def test_any_value_in_any_field_gives_a_sound_trace_or_a_message(row, column, value):
    rows = [each | {column: value} if index == row else each for index, each in enumerate(ROWS)]
    is_sound_or_refused("\n".join(map(json.dumps, rows)).encode())


@settings(max_examples=500)
@given(
    st.sampled_from(SESSIONS),
    SCALARS | st.lists(SCALARS, max_size=2) | st.sampled_from([[MARKER], {}, {"a": 1}]),
    st.data(),
)
def test_any_value_anywhere_in_a_session_gives_a_sound_trace_or_a_message(rows, value, data):
    def places(inside):
        for key in inside if isinstance(inside, dict) else range(len(inside)):
            yield inside, key
            if isinstance(inside[key], dict | list):
                yield from places(inside[key])

    rows = json.loads(json.dumps(rows))
    inside, key = data.draw(st.sampled_from(list(places(rows))))
    inside[key] = value
    is_sound_or_refused("\n".join(map(json.dumps, rows)).encode())


TIMES_S = st.integers(0, 20).map(lambda halves: halves / 2)
WEKA_REQUESTS = st.builds(
    weka_request,
    TIMES_S,
    st.lists(st.sampled_from([1, 12]), min_size=1, max_size=4),
    model=st.sampled_from("aab"),
)
WEKA_ENTRIES = st.recursive(
    st.lists(WEKA_REQUESTS, max_size=5),
    lambda inner: st.lists(
        WEKA_REQUESTS
        | st.builds(lambda t, requests: MARKER | {"t": t, "requests": requests}, TIMES_S, inner),
        max_size=5,
    ),
    max_leaves=4,
)


@settings(max_examples=200)
@given(st.lists(WEKA_ENTRIES, max_size=2))
def test_any_agents_at_any_times_keep_their_requests_and_what_they_share(sessions):
    def prompts(entries):
        for entry in entries:
            yield from prompts(entry["requests"]) if "requests" in entry else [entry["hash_ids"]]

    sessions = [[weka_request(0, [1])], *sessions]
    trace = read(as_jsonl([{"block_size": 16, "requests": entries} for entries in sessions]).encode())
    assert_sound(trace)
    ids = [(number, *each) for number, entries in enumerate(sessions) for each in prompts(entries)]
    assert len(trace) == len(ids)
    assert trace.tree.blocks.sum() == len({each[:end] for each in ids for end in range(2, len(each) + 1)})
