"""Files in no fixed format: their columns, units and classes."""

import gzip
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cascade
from cascade.cli.main import main
from cascade.errors import InputError

LENGTHS = "prompt_tokens,completion_tokens"
LINEAR = ["hardware=linear", "hardware.base_ms=10", "hardware.per_token_ms=0.1", "cluster.instances=1"]
CLASSES = f"time_s,{LENGTHS},class\n0,100,2,Q&A chat\n1,400,2,batch\n2,100,2,Q&A chat\n3,200,2,\n"


def log(time_column, *times):
    return f"{time_column},{LENGTHS}\n" + "".join(f"{time},100,2\n" for time in times)


def test_burstgpt(load, write):
    rows = [
        "Timestamp,Model,Request tokens,Response tokens,Total tokens,Log Type",
        "7,GPT-4,300,20,320,Conversation log",
        "9,GPT-4,0,0,0,API log",
        "11,ChatGPT,50,5,55,API log",
    ]
    path = write(gzip.compress("\n".join(rows).encode()), "burst.csv.gz")
    trace = load(path=path)
    assert (trace.name, trace.arrival_s.tolist(), trace.class_id.tolist()) == ("burst", [0, 4], [1, 0])
    assert [note.removeprefix("burst.csv.gz: ") for note in trace.notes] == [
        "BurstGPT format, times in seconds, no prefix ids (prompts share nothing), 0.5 requests a second",
        "classes from Log Type: API log (1), Conversation log (1)",
        "skipped 1 of 3 rows, which have no output tokens",
    ]
    assert load(path=path, columns={"class": "model"}).classes == ("ChatGPT", "GPT-4")
    assert load(path=path, columns={"class": ""}).classes == ("default",)


@pytest.mark.parametrize(
    ("content", "keys", "said"),
    [
        (log("arrival_ms", 500, 3000), {}, "in milliseconds"),
        (log("Time (µs)", 0, 2_500_000), {}, "in microseconds"),
        (log("startTimeNs", 0, 2_500_000_000), {}, "in nanoseconds"),
        (log("created", 1_700_000_000, 1_700_000_002.5), {}, "in seconds since 1970"),
        (log("ts", 17 * 10**17, 17 * 10**17 + 25 * 10**8), {}, "in nanoseconds since 1970"),
        (log("timestamp", 0.25, 2.75), {}, "taken to be in seconds"),
        (log("timestamp", 0, 2500), {"time_unit": "ms"}, "in milliseconds"),
        (log("time", '"1,000"', '"3,500"'), {"decimal_mark": "point", "time_unit": "ms"}, "in milli"),
        (log("time_s", '"1,000"', '"3,500"'), {"decimal_mark": "comma"}, "in seconds"),
        (
            log("time", "31/01/2024 23:59:59.0", "01/02/2024 00:00:01.5"),
            {"time_format": "%d/%m/%Y %H:%M:%S.%f"},
            "as date-times",
        ),
    ],
)
def test_times(load, write, content, keys, said):
    trace = load(path=write(content), **keys)
    assert trace.arrival_s.tolist() == [0, 2.5]
    assert f"generic format, times {said}" in trace.notes[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (log("timestamp", 0, 2500), r"seconds would give 0.0008 .* milliseconds 0.8; set trace.time_unit"),
        (log("timestamp", 45356.25, 45356.5), "a spreadsheet's dates; set trace.time_unit to days"),
        (log("time_s", '"1,000"'), "ambiguous; set trace.decimal_mark"),
        (log("time", "01/02/2024 10:00:00"), "trace.time_format="),
        (log("time,start_time", "0,1"), "time or start_time could be its time; .* trace.columns.time=NAME"),
        ("time_s,usage,completion_tokens\n0,1,1", "no column for input_tokens among 'time_s', 'usage'"),
    ],
)
def test_what_is_ambiguous_names_the_key_that_settles_it(load, write, content, message):
    with pytest.raises(InputError, match=message):
        load(path=write(content))


def test_an_odd_rate_casts_doubt_on_a_formats_usual_unit(load, write):
    path = write("arrived_at,num_prefill_tokens,num_decode_tokens\n0,5,1\n500,5,1\n")
    assert "set trace.time_unit" in load(path=path).notes[1]
    assert load(path=path, time_unit="ms").arrival_s.tolist() == [0, 0.5]


def test_a_spreadsheets_day_numbers(load, write):
    trace = load(path=write(log("timestamp", 45356.25, 45356.5)), time_unit="days")
    assert trace.arrival_s.tolist() == [0, 6 * 3600]


def test_spellings_of_one_class_are_joined(load, write):
    names = ["Été", "E\u0301te\u0301", "ÉTÉ", "été.", "\uff23", "C", "C++"]
    trace = load(path=write(f"time_s,{LENGTHS},class\n" + "".join(f"0,5,1,{name}\n" for name in names)))
    assert (trace.classes, trace.class_id.tolist()) == (("C", "C++", "Été"), [2, 2, 2, 2, 0, 0, 1])


def test_nested_fields_and_a_column_that_starts_late(load, write):
    row = {"created": 1_700_000_000, "usage": {"prompt_tokens": 9, "completion_tokens": 4}}
    trace = load(path=write([row] * 200 + [row | {"Class": "late"}]))
    assert (set(trace.input_tokens), set(trace.output_tokens), trace.classes) == (
        {9},
        {4},
        ("default", "late"),
    )


def test_a_mapping_on_the_command_line(write, capsys):
    path = write(
        "Our export\nWhen [ms];Tokens (in);Tokens (back);Équipe\n0;10;1;Été\n500;30;1;b\n".encode("cp1252")
    )
    mapping = "trace.columns={time: when ms, output_tokens: tokens_back, class: 'équipe'}"
    assert main(["trace", f"trace.path={path}", mapping]) == 0
    said = capsys.readouterr().err
    assert "times in milliseconds, no prefix ids (prompts share nothing), 4 requests a second" in said
    assert "Tokens (in) as input_tokens" in said
    assert "b (1), Été (1)" in said
    assert main(["trace", f"trace.path={path}", mapping, "trace.columns.session=user"]) == 2
    assert "no column 'user' among" in capsys.readouterr().err


def test_parquet_keeps_nanoseconds_lists_and_structs(load, write, assert_same_requests):
    times = [17 * 10**17 + 1500, 17 * 10**17]
    rows = [
        {
            "ts": time,
            "usage": {"input_tokens": 1024.0, "output_tokens": 3},
            "hash_ids": [1, index],
            "class": "a",
        }
        for index, time in enumerate(times)
    ]
    table = pa.Table.from_pylist(rows).set_column(0, "ts", pa.array(times, pa.timestamp("ns", "Asia/Tokyo")))
    pq.write_table(table, "log.parquet", row_group_size=1)
    trace = load(path="log.parquet", block_tokens=512)
    assert trace.arrival_s.tolist() == [0, 1.5e-6]
    assert_same_requests(trace, load(path=write(rows), block_tokens=512))


def test_a_result_is_a_trace_that_stays_synthetic(load):
    result = cascade.simulate("trace=reasoning", "trace.fraction=0.01", *LINEAR, out="out")
    trace = load(path="out/requests.parquet")
    assert (trace.synthetic, trace.classes) == (True, ("reasoning",))
    assert trace.input_tokens.tolist() == result.requests.input_tokens.tolist()


def test_each_class_has_its_own_slo(write, capsys):
    path = f"trace.path={write(CLASSES)}"
    derived = cascade.simulate(path, *LINEAR).summary["slo"]
    assert "classes from class: Q&A chat (2), batch (1), default (1)" in capsys.readouterr().err
    assert [slo["ttft_s"] for slo in derived.values()] == pytest.approx([0.2, 0.5, 0.3])

    given = cascade.simulate(path, *LINEAR, "slo.ttft_s={qa_chat: 0.01, batch: 9}")
    assert given.requests.ttft_slo_s.tolist() == pytest.approx([0.01, 9, 0.01, 0.3])
    assert given.summary["attainment_by_class"] == {"Q&A chat": 0, "batch": 1, "default": 1}
    with pytest.raises(InputError, match="'coder' must name one of the classes Q&A chat, batch, default"):
        cascade.simulate(path, *LINEAR, "slo.tpot_s={coder: 1}")


def test_a_class_may_be_a_number(write):
    path = write(CLASSES.replace("batch", "1"))
    assert (
        cascade.simulate(f"trace.path={path}", *LINEAR, "slo.tpot_s={1: 7}").summary["slo"]["1"]["tpot_s"]
        == 7
    )


def test_a_request_larger_than_hbm_and_replies_that_fill_it(write):
    path = write(f"time_s,{LENGTHS}\n0,5000,1\n" + "0,50,900\n" * 6)
    assert main(["simulate", f"trace.path={path}", *LINEAR, "memory.hbm_tokens=1024", "out=out"]) == 0
    requests = pq.read_table(Path("out/requests.parquet")).to_pydict()
    assert requests["status"] == ["rejected"] + ["completed"] * 6
    assert sum(requests["preemptions"]) > 0
