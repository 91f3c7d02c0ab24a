import gzip
import json
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cascade.errors import InputError
from cascade.traces import limits
from support.logs import SAVINGS, by_column, plain

HEADER = "time_s,input_tokens,output_tokens,class\n"


def rows(count, name="a"):
    return "".join(f"{index},5,1,{name.format(index)}\n" for index in range(count))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("limit", "value", "within", "past", "message"),
    [
        ("MAX_ROWS", 50, rows(50), rows(51), "over the limit of 50 rows"),
        ("MAX_BYTES", 1000, rows(50), rows(200), "GB, uncompressed"),
        (
            "MAX_LINE_CHARS",
            45,
            rows(3, "x" * 39),
            rows(3, "x" * 40),
            ":2: over the limit of 45 characters a line",
        ),
    ],
    ids=["rows", "size", "line"],
)
def test_a_file_past_a_limit_is_refused_before_any_row_is_parsed(
    load, write, monkeypatch, pack, limit, value, within, past, message
):
    monkeypatch.setattr(limits, limit, value)
    assert len(load(path=write(pack((HEADER + within).encode())))) == within.count("\n")
    with pytest.raises(InputError, match=message):
        load(path=write(pack((HEADER + past.replace("0,5", "x,5", 1)).encode())))


@pytest.mark.parametrize(
    ("limit", "value", "save", "message"),
    [
        ("MAX_ROWS", 50, SAVINGS["array"], "over the limit of 50 rows or JSON objects"),
        ("MAX_ROWS", 51, lambda rows: json.dumps({"all": [*rows, rows[0]]}), "over the limit of 51 rows"),
        ("MAX_ROWS", 50, lambda rows: json.dumps(by_column([row.values() for row in rows])), "of 50 rows"),
        ("MAX_BYTES", 3000, SAVINGS["array"], "GB, uncompressed"),
        ("MAX_LINE_CHARS", 3000, SAVINGS["array"], ":1: over the limit of 3,000 characters a line"),
        ("MAX_LINE_CHARS", 3050, lambda rows: json.dumps({"all": rows}, indent=0), "for one JSON object"),
    ],
    ids=["rows", "listed rows", "rows by column", "size", "line", "object"],
)
def test_the_limits_hold_for_a_json_document(load, write, monkeypatch, limit, value, save, message):
    monkeypatch.setattr(limits, limit, value)
    assert len(load(path=write(save(plain([(1000, 5, 1)] * 50))))) >= 50
    with pytest.raises(InputError, match=message):
        load(path=write(save(plain([(1000, 5, 1)] * 52))))


def test_an_array_may_be_longer_than_an_object(load, write, monkeypatch):
    monkeypatch.setattr(limits, "MAX_LINE_CHARS", 150)
    text = SAVINGS["indented array"](plain([(at, 5 + at, 1) for at in range(40)]))
    assert load(path=write(text)).input_tokens.tolist() == list(range(5, 45))
    with pytest.raises(InputError, match=":201: invalid JSON"):
        load(path=write(text[:-3] + "]"))


CAPPED = """
import pathlib, re, resource
from cascade.config.schema import TraceConfig
from cascade.traces.readers import read_trace
used = 1024 * int(re.search(r"VmData:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
resource.setrlimit(resource.RLIMIT_DATA, (used + 400 * 10**6,) * 2)
for name in ("rows", "line", "object"):
    try:
        read_trace("", {"": pathlib.Path(name)}, TraceConfig("", None, None, "table", 1.0))
    except ValueError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_json_past_the_real_limits_is_refused_in_400_mb(write):
    def bomb(name, start, part, times):  # gzip files may be joined end to end
        write(gzip.compress(start) + gzip.compress(part) * times, name)

    row = b'{"time_s": 0.5, "input_tokens": 1000, "output_tokens": 10, "hash_ids": [1000, 1001]},'
    bomb("rows", b"[\n", (b"{}," * 1000 + b"\n") * 1000, 100)
    bomb("line", b"[", row * 10**4, 2000)
    bomb("object", b'{"requests": [\n', (row + b"\n") * 10**4, 80)
    refusals = subprocess.check_output([sys.executable, "-c", CAPPED], text=True).splitlines()
    reasons = ("30,000,000 rows", "characters a line", "characters for one JSON object")
    assert [reason in line for reason, line in zip(reasons, refusals, strict=True)] == [True] * 3


def test_a_huge_file_is_refused_unread(load, write):
    with write(HEADER).open("ab") as file:
        file.truncate(10**12)  # it takes no space
    with pytest.raises(InputError, match="over the limit of 8 GB"):
        load(path=file.name)


@pytest.mark.parametrize(("limit", "value"), [("MAX_ROWS", 999), ("MAX_BYTES", 20_000)])
def test_parquet_is_judged_by_its_footer(load, monkeypatch, limit, value):
    pq.write_table(pa.table(dict.fromkeys(HEADER.split(",")[:3], [1] * 1000)), "small.parquet")
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(InputError, match="over the limit"):
        load(path="small.parquet")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("0,100000001,1,a", ":2: input_tokens '100000001' is over the limit of 100,000,000 tokens"),
        ("0,1,1e999999999,a", ":2: output_tokens .* is over the limit"),
        (rows(65, "user {}"), "class names 65 classes, over the limit of 64; .* trace.columns.class"),
        (rows(1, "x" * 101), ":2: class .* is over the limit of 100 characters"),
        (rows(1, "\x1b[2J"), ":2: class .* is not a printable name"),
    ],
    ids=["prompt", "reply", "classes", "name", "control"],
)
def test_limits_on_values(load, write, content, message):
    with pytest.raises(InputError, match=message):
        load(path=write(HEADER + content))
