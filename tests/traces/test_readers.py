import gzip
import re

import pytest

from cascade.errors import InputError
from cascade.traces.stats import describe

AZURE = "TIMESTAMP,ContextTokens,GeneratedTokens\n"
VIDUR = "arrived_at,num_prefill_tokens,num_decode_tokens\n"
VIDUR_IDS = VIDUR.strip() + ",block_hash_ids,block_size,session_id\n"
PLAIN = VIDUR + "0,1300,40\n1234.5,210,7\n"


def mooncake(timestamp=0, input_length=600, hash_ids=(0, 1), output_length=5):
    return locals()


def bailian(chat_id, parent_chat_id, timestamp, input_length, hash_ids, output_length=5):
    return locals()


def test_bailian(load, write):
    rows = [
        bailian(12, 11, 9.5, 64, [0, 1, 4, 5]),
        bailian(10, -1, 2.0, 40, [0, 1, 2]),
        bailian(20, -1, 2.0, 32, [1, 0]),
        bailian(11, 10, 3.0, 50, [0, 1, 4, 6], output_length=0),
    ]
    trace = load(path=write(rows, "qwen_coder_blksz_16.jsonl"))
    assert (trace.name, trace.classes, trace.synthetic) == ("qwen_coder_blksz_16", ("coder",), False)
    assert trace.arrival_s.tolist() == [0, 0, 7.5]
    assert trace.input_tokens.tolist() == [40, 32, 64]
    assert trace.conversation.tolist() == [0, 1, 0]
    assert describe(trace)["ideal_hit"] == 32 / 136
    assert [note.removeprefix("qwen_coder_blksz_16.jsonl: ") for note in trace.notes] == [
        "Bailian format, times in seconds, 16 tokens to a prefix id, 0.4 requests a second",
        "skipped 1 of 4 rows, which have no output tokens",
        "rows were out of time order, and have been sorted",
        "its checksum is not that of the published file; it is used as it is",
    ]


@pytest.mark.parametrize("size", [512, 64, 16])
@pytest.mark.parametrize("partial", [0, 1], ids=["rounded down", "rounded up"])
def test_mooncake_block_size_is_inferred(load, write, size, partial):
    rows = [
        mooncake(0, 5 * size + 9, [1, 2, 3, 4, 5] + [6] * partial),
        mooncake(250, 4 * size + 3, [1, 2, 3, 7] + [8] * partial),
    ]
    trace = load(path=write(rows))
    assert trace.arrival_s.tolist() == [0, 0.25]
    assert trace.tree.blocks.tolist() == [3 * size // 16, 2 * size // 16, size // 16]
    assert trace.classes == ("default",)
    assert f"Mooncake format, times in milliseconds, {size} tokens to a prefix id" in trace.notes[0]


def test_an_ambiguous_block_size_must_be_given(load, write):
    path = write([mooncake(0, 40, [1, 2]), mooncake(1, 40, [1, 3])])
    with pytest.raises(InputError, match=r"16 or 32 tokens; set trace\.block_tokens"):
        load(path=path)
    assert [describe(load(path=path, block_tokens=size))["ideal_hit"] for size in (16, 32)] == [0.2, 0.4]


@pytest.mark.parametrize("ids", [[2**64 - 1, 2**70], ["a1", "b2"], ["7", 8.0], [-5, 0]])
def test_ids_of_any_kind(load, write, ids):
    trace = load(path=write([mooncake(0, 1024, ids), mooncake(1, 1024, [ids[0], 3]), mooncake(2, 1024, [])]))
    assert trace.tree.blocks.tolist() == [32, 32, 32, 64]
    assert "1 of 3 prompts have no prefix ids" in trace.notes[-1]


def test_one_id_for_a_partial_and_a_full_block_shares_only_the_part(load, write):
    rows = [mooncake(0, 600, [1, 2]), mooncake(1, 1024, [1, 2]), mooncake(2, 520, [1, 2])]
    trace = load(path=write(rows))
    assert trace.tree.blocks.tolist() == [512 // 16, 592 // 16 - 32, (1024 - 592) // 16]
    assert describe(trace)["ideal_hit"] == (592 + 512) / 2144


def test_one_id_at_different_positions_is_not_shared(load, write):
    rows = [mooncake(0, 1024, [1, 2]), mooncake(1, 1024, [2, 1]), mooncake(2, 1536, [1, 1, 2])]
    assert describe(load(path=write(rows)))["ideal_hit"] == 512 / 3584


@pytest.mark.parametrize(
    "content",
    [
        VIDUR + "1700000000.000000100,5,1\n1700000000.000000200,5,1\n1700000000.0004001,5,1\n",
        "".join(
            f'{{"timestamp": 1700000000000.{decimals}, "input_length": 5, "output_length": 1}}\n'
            for decimals in ("0001", "0002", "4001")
        ),
    ],
)
def test_times_under_a_millisecond_apart_stay_apart(load, write, content):
    assert load(path=write(content)).arrival_s.tolist() == [0, 1e-7, 4e-4]


def test_without_sessions_history_is_never_added_to_a_prompt(load, write):
    turns = [mooncake(0, 512, [1]), mooncake(900, 1024, [1, 2]), mooncake(1800, 1536, [1, 2, 3])]
    trace = load(path=write([turn | {"session_id": "a"} for turn in turns]), sessions=False)
    assert (trace.input_tokens.tolist(), trace.conversation.tolist()) == ([512, 1024, 1536], [0, 0, 0])
    assert (describe(trace)["ideal_hit"], "later turns" in "".join(trace.notes)) == (0.5, False)

    trace = load(
        path=write([mooncake(900 * turn, 512, [turn]) | {"session_id": "a"} for turn in range(3)]),
        sessions=False,
    )
    assert trace.input_tokens.tolist() == [512] * 3
    assert "2 of 2 later turns are no longer than the turn before" in trace.notes[-1]


def test_azure_keeps_seven_decimals_and_time_zones(load, write):
    rows = (
        "2024-03-05 23:59:59.9999999,32,1\n2024-03-06 00:00:00.0000001,32,2\n2024-03-06T02:00:01+02:00,32,3\n"
    )
    trace = load(path=write(AZURE + rows))
    assert trace.arrival_s.tolist() == [0, 2e-7, 1.0000001]
    assert describe(trace)["ideal_hit"] == 0


def test_vidur_with_ids_and_sessions(load, write):
    rows = '0,64,40,"[1, 2, 3]",32,a\n1,70,1,"[1, 9]",32,b\n2,128,1,"[1, 2, 3, 4]",32,a\n3,20,1,,,\n'
    trace = load(path=write(VIDUR_IDS + rows))
    assert trace.conversation.tolist() == [0, 1, 0, 2]
    assert describe(trace)["ideal_hit"] == (32 + 96) / 282  # the third id is of the first reply
    assert describe(load(path=write(VIDUR_IDS + rows), sessions=False))["ideal_hit"] == (32 + 64) / 282


@pytest.mark.parametrize(
    "content",
    [
        PLAIN.encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        PLAIN.encode("utf-16-be"),
        ("Données\n\n" + PLAIN).encode("cp1252"),
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace(",", ";").replace(".", ","),
        PLAIN.replace(",", "\t"),
        PLAIN.replace(",", " , ").replace("_", " ").upper(),
        "# made by hand\n" + PLAIN + ",,\n\n" + VIDUR,
        gzip.compress(PLAIN.encode("utf-16"), mtime=0),
        VIDUR.replace(",", "\t") + "0\t1 300\t40,0\n1234,5\t210\t7\n",
        VIDUR.replace(",", ";") + "0;1'300;40\n1.234,5;210;7\n",
        VIDUR.replace(",", ";") + "0.000;1300;40\n1234.500;210;7\n",
        VIDUR + "1234.5,210,7\n0,1300,40\n",
        VIDUR + "0,1300,\uff14\uff10\n1234\uff0e\uff15,210,7\n",
        VIDUR + "1700001234500,210,7\n1700000000000,1300,40\n",
        VIDUR + "2024-01-01T09:00:00+09:00,1300,40\n2023-12-31 19:20:34.5 -0500,210,7\n",
        VIDUR.strip() + ',prompt\n0,1300,40,"Hello\n\n# A title\n```"\n1234.5,210,7,' + "你好" * 900,
        VIDUR + '0,"1,300",40.0\n"1,234.5",2.1e2,7\n',
        [
            {"arrived_at": "0", "num_prefill_tokens": "1300", "num_decode_tokens": 40.0},
            {"arrived_at": 1234.5, "num_prefill_tokens": 210, "num_decode_tokens": 7, "other": None},
        ],
    ],
)
def test_however_it_was_saved(load, write, assert_same_requests, content):
    assert_same_requests(load(path=write(content)), load(path=write(PLAIN, "plain.csv")))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('\n{"timestamp": 0,\n', ":2: invalid JSON: the file ends inside the value"),
        ('{"timestamp": 0}\n{"timestamp": 0,\n', ":2: invalid JSON at column"),
        ([mooncake(), [1]], ":2: expected one JSON object"),
        ([mooncake(), {"timestamp": 1, "input_length": 5}], ":2: output_length is missing"),
        ([mooncake(), mooncake(float("nan"))], ":2: timestamp nan is not a finite number"),
        ([mooncake(1e300)], ":1: timestamp 1E+300 is out of range"),
        ('{"time": 1e9999999999999999999, "isl": 1, "osl": 1}', ":1: time inf is not a finite number"),
        ([mooncake(output_length=-1)], ":1: output_length -1 is negative"),
        ([mooncake(output_length=True)], ":1: output_length True is not a number"),
        (
            [mooncake(output_length=10**30)],
            ":1: output_length 1000000000000000000000000000000 is over the limit",
        ),
        ([mooncake(input_length=0)], ":1: input_length is 0"),
        ([mooncake(hash_ids=3)], ":1: hash_ids 3 is not a list"),
        ([mooncake(hash_ids=[0, None])], ":1: hash_ids [0, None] holds None"),
        ([mooncake(), mooncake(1, 9000, [1]), mooncake()], ":2: hash_ids has 1 ids, but 9000 tokens"),
        ([bailian(0, -1, 0, 64, [1, 2])], ":1: hash_ids has 2 ids, but 64 tokens in blocks of 16 need 4"),
        ([bailian(0, -1, 0, 16, [1]), mooncake()], ":2: chat_id is missing"),
        (PLAIN + "\n2,2.5,1\n", ":5: num_prefill_tokens '2.5' is not a whole number"),
        (PLAIN + "2,1.000,1\n", ":4: num_prefill_tokens '1.000' is ambiguous; set trace.decimal_mark"),
        (PLAIN + "#N/A,5,1\n", ":4: arrived_at '#N/A' is not a number"),
        (PLAIN + "2,5,1,000\n", ":4: 4 fields, but the header has 3"),
        (PLAIN + "2024-01-01 00:00:00,5,1\n", ":4: arrived_at '2024-01-01 00:00:00' is a date-time, but"),
        (VIDUR_IDS + '0,5,1,,,"a\n1,5,1,,,b\n', ":2: invalid CSV quoting"),
        (
            VIDUR_IDS + "0,16,1,[1],16,a\n1,32,1,[1],32,a\n",
            ":3: block_size is 32, but the file is read with 16",
        ),
        (AZURE + "2024-02-30 10:00:00,5,1\n", ":2: TIMESTAMP '2024-02-30 10:00:00' is not a valid date-time"),
        (AZURE + "01/02/2024 10:00,5,1\n", ":2: TIMESTAMP '01/02/2024 10:00' is not a date-time like"),
        (AZURE.strip() + ",timestamp\n1,2,3,4\n", ":1: the column TIMESTAMP appears twice"),
        ("a,b\n1,2\n", ":1: no column for time among 'a', 'b'; name the right one with trace.columns.time"),
        ([{"timestamp": 1, "input_length": 5}], ":1: no column for output_tokens"),
        (AZURE, ": there is a header, but no request"),
        (VIDUR + "0,5,0\n", ": no request has any output tokens"),
        ("\n", ": the file is empty"),
        (
            VIDUR + "0,5,1\n99999999999,5,1\n",
            ": arrived_at is out of range for times in seconds; set trace.time_unit",
        ),
        (PLAIN + "2,5\0,1\n", ": a binary file (line 4 has the character '\\x00')"),
        (b"PK\x03\x04\x14\x00\x06\x00", ": a binary file"),
        (gzip.compress(PLAIN.encode(), mtime=0)[:-9], ": a damaged or cut-off gzip file"),
        (b"PAR1\x15\x04\x15", ": a damaged or cut-off Parquet file"),
    ],
)
def test_bad_input_is_reported_with_its_place(load, write, content, message):
    path = write(content)
    with pytest.raises(InputError, match=re.escape(f"{path}{message}")):
        load(path=path)


def test_a_path_that_is_no_file(load, tmp_path):
    with pytest.raises(InputError, match=r"absent\.csv: No such file"):
        load(path="absent.csv")
    with pytest.raises(InputError, match="not a regular file"):
        load(path=tmp_path)
