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

CONFIG = TraceConfig("", None, None, "table", 1.0)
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
        assert trace.arrival_s[0] == 0
        assert (np.diff(trace.arrival_s) >= 0).all()
        assert min(trace.input_tokens.min(), trace.output_tokens.min()) >= 1
        starts, nodes = trace.tree.paths()
        blocks = np.diff(np.concatenate([[0], np.cumsum(trace.tree.blocks[nodes])])[starts])
        assert blocks.tolist() == (trace.input_tokens // 16).tolist()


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


FILES = [as_csv(ROWS).encode(), as_jsonl(ROWS).encode(), as_parquet(ROWS), as_csv(ROWS, ";").encode("utf-16")]
SPLINTERS = st.binary(max_size=3) | st.sampled_from([*(bytes([c]) for c in b'"\n,;-.e[]{}9'), b"9" * 5000])


@settings(max_examples=300)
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
