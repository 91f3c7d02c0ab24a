import gzip

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cascade.errors import InputError
from cascade.traces import limits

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
