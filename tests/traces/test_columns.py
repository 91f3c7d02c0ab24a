"""Arrow's columns must give just what Python's rows and values do."""

import csv
import io
import json
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cascade.config.schema import TraceConfig
from cascade.errors import InputError
from cascade.traces.readers import cells, delimited, jsonl, read_trace, stream, text
from cascade.traces.store import content_sha256

CONFIG = TraceConfig("", None, 16, "table", 1.0, sessions=True)
TIMES = [
    lambda row: 3 * row,
    lambda row: row / 7,
    lambda row: f"@1700000000.{row:09}5@",  # a number, halfway between two nanoseconds
    lambda row: f"2024-03-05 10:00:{row:02}",
    lambda row: f"2024-03-05T10:00:00.{row:07}+02:00",
]
SESSIONS = [
    lambda row: row % 4 - 1,
    lambda row: f"s{row % 3}",
    lambda row: 2**63 + row % 3,
    lambda row: row % 3 / 2,
]
ODD_VALUES = [
    None,
    "",
    -1,
    2.5,
    "1.300",
    True,
    " 7 ",
    "007",
    "0x10",
    1e300,
    10**30,
    [1, None],
    {"a": 1},
    'a,\n"b"',
]
ODD_LINES = [
    "",
    "# a,b,c,d,e,f",
    ",,,,,",
    "{",
    '0,5,1,"[1]"x,a,b',
    '0,5,1, "[1]",a,b',
    '{"Time_S": 0, "isl": 5}',
]


def outcome(content):
    Path("trace").write_text(content)
    try:
        trace = read_trace("trace", {"default": Path("trace")}, CONFIG)
    except InputError as error:
        return str(error)
    return content_sha256(trace), trace.notes


@settings(max_examples=150)
@given(st.sampled_from(TIMES), st.sampled_from(SESSIONS), st.booleans(), st.data())
def test_columns_and_rows_give_the_same_trace_or_error(time, session, is_json, data):
    rows = [
        {"time_s": time(row), "isl": 32 + row, "osl": row % 5, "hash_ids": [row % 2, row % 3]}
        | {"session_id": session(row), "class": "ab"[row % 2]}
        for row in range(12)
    ]
    oddity, at = data.draw(st.sampled_from(["none", "value", "line"])), data.draw(st.integers(1, 11))
    if oddity == "value":
        rows[at][data.draw(st.sampled_from(list(rows[0])))] = data.draw(st.sampled_from(ODD_VALUES))
    csv.writer(table := io.StringIO(), lineterminator="\n").writerows([rows[0], *map(dict.values, rows)])
    lines = [json.dumps(row) for row in rows] if is_json else table.getvalue().splitlines()
    if oddity == "line":
        lines.insert(at, data.draw(st.sampled_from([lines[0], *ODD_LINES])))
    content = "\n".join(lines).replace('"@', "").replace('@"', "").replace("@", "")

    with mock.patch.object(text, "_HEAD_LINES", 1), mock.patch.object(stream, "CHUNK_CHARS", 150):
        by_column = outcome(content)
        with (
            mock.patch.object(jsonl, "_by_column", return_value=None),
            mock.patch.object(delimited, "_by_column", return_value=None),
        ):
            assert by_column == outcome(content)


@pytest.mark.parametrize("time", TIMES)
@pytest.mark.parametrize("is_json", [False, True])
def test_plain_rows_are_not_parsed_one_by_one(load, write, time, is_json):
    rows = [
        {"time_s": time(row % 60), "isl": 16 + row % 9, "osl": 1, "hash_ids": [row]} for row in range(2000)
    ]
    csv.writer(table := io.StringIO()).writerows([rows[0], *map(dict.values, rows)])
    content = "\n".join(map(json.dumps, rows)) if is_json else table.getvalue()
    path = write(content.replace('"@', "").replace('@"', "").replace("@", ""))
    with mock.patch.object(cells, "_parse_value", wraps=cells._parse_value) as parse:
        assert len(read_trace("trace", {"default": path}, CONFIG)) == 2000
    assert parse.call_count < 1000  # JSONL's first 101 rows, in each of seven roles


@pytest.mark.parametrize(
    ("header", "row"), [("time_s,isl,osl\n", "0,{},1\n"), ("", '{{"time_s": 0, "isl": {}, "osl": 1}}\n')]
)
def test_an_error_far_into_a_file_has_its_line(load, write, monkeypatch, header, row):
    monkeypatch.setattr(stream, "CHUNK_CHARS", 1000)
    content = "# a comment\n" + header + row.format(5) * 200 + "\n" + row.format(5) * 700
    with pytest.raises(InputError, match=rf":{content.count(chr(10)) + 1}: isl '?-5'? is negative"):
        load(path=write(content + row.format(-5) + row.format(5) * 300))


def test_a_first_read_imports_nothing_heavy(write):
    row = {"timestamp": 0, "input_length": 600, "output_length": 5, "hash_ids": [0, 1]}
    files = [write([row] * 200, "a.jsonl"), write("time_s,isl,osl,class\n0.5,5,1,a\n", "b.csv")]
    script = f"""
import sys, pathlib
from cascade.traces.workloads import TraceConfig
from cascade.traces.readers import read_trace
for path in {list(map(str, files))}:
    read_trace("", dict(default=pathlib.Path(path)), TraceConfig("", None, None, "table", 1.0))
    print(sorted(sys.modules.keys() & {{"numba", "pandas", "pyarrow.compute"}}))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n['pyarrow.compute']\n"
