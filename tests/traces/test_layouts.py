"""The files of other tools, and JSON that is not a request on each line."""

import json
import re

import pandas as pd
import pytest

from cascade.errors import InputError
from cascade.traces.stats import describe
from support import logs
from support.logs import LAYOUTS, SAVINGS, span, usage
from support.sessions import assert_sound, links, reply_blocks

REQUESTS = [(0, 300, 20), (1500, 64, 7), (4250, 1000, 1)]


def requests_of(trace):
    columns = (1000 * trace.arrival_s, trace.input_tokens, trace.output_tokens)
    return list(zip(*(column.tolist() for column in columns), strict=True))


def said(trace):
    return "\n".join(trace.notes)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_reads_with_no_keys(load, write, layout):
    name, objects = LAYOUTS[layout]
    trace = load(path=write(objects(REQUESTS)))
    assert requests_of(trace) == REQUESTS
    assert f": {name} format" in trace.notes[0]
    assert "look like counts" not in said(trace)


@pytest.mark.parametrize("orient", ["records", "columns"])
def test_what_pandas_writes(load, write, orient):
    frame = pd.DataFrame(logs.plain(REQUESTS), index=[7, 3, 5])
    assert requests_of(load(path=write(frame.to_json(orient=orient)))) == REQUESTS


def test_llmservingsims_output_as_the_csv_that_it_is(load, write):
    text = pd.DataFrame(logs.llmservingsim_output(REQUESTS)).to_csv(index=False)
    assert requests_of(load(path=write(text))) == REQUESTS


def test_input_and_output_are_no_lengths_in_other_files(load, write):
    rows = [row | {"input": "Hello", "output": "Hi"} for row in logs.plain(REQUESTS)]
    assert requests_of(load(path=write(rows))) == REQUESTS


def test_a_documents_own_counts_are_totals(load, write):
    document = logs.plain([(0, 1364, 28)])[0] | {"requests": logs.plain(REQUESTS), "block_size": 16}
    assert requests_of(load(path=write([document]))) == REQUESTS


def test_a_list_on_each_line_is_a_session(load, write):
    lines = [
        {"session_id": name, "calls": logs.plain(rows)}
        for name, rows in (("a", REQUESTS[::2]), ("b", REQUESTS[1:2]))
    ]
    trace = load(path=write(lines))
    assert (requests_of(trace), trace.conversation.tolist()) == (REQUESTS, [0, 1, 0])


def test_metadata_may_state_the_unit_and_the_block_size(load, write):
    rows = [{"timestamp": s, "input_length": 40, "output_length": 1, "hash_ids": [1, s]} for s in (0, 7)]
    trace = load(path=write([{"meta": {"block_size": 32, "time_unit": "seconds"}}, *rows]))
    assert (trace.arrival_s.tolist(), describe(trace)["ideal_hit"]) == ([0, 7], 0.4)
    assert "taken as metadata" in said(trace)
    assert "has no unit" not in said(trace)


def test_metadata_before_sessions(load, write):
    session = {"timestamp": 0, "turns": [{"isl": 30, "osl": 5}, {"isl": 90, "osl": 5, "think_time": 2}]}
    assert links(load(path=write([{"version": 2}, session]))) == [(1, 0, 2)]


def test_vllms_failed_requests_and_appended_results(load, write):
    results = [*logs.vllm_bench([REQUESTS[0], (9, 50, 0)]), *logs.vllm_bench(REQUESTS[1:])]
    trace = load(path=write(results), columns={"class": "benchmark"})
    assert (requests_of(trace), trace.class_id.tolist()) == (REQUESTS, [0, 1, 1])
    assert "its 2 benchmarks are read as one trace" in said(trace)
    assert "skipped 1 of 4 rows" in said(trace)


def test_vllms_older_results_need_a_load(load, write):
    (result,) = logs.vllm_bench(REQUESTS)
    del result["start_times"]
    assert load(path=write([result]), needs_times=False).input_tokens.tolist() == [300, 64, 1000]
    with pytest.raises(InputError, match=r"no column for time.*load\.concurrency"):
        load(path=write([result]))


def test_aiperfs_failures_and_warm_up_are_left_out_and_its_turns_are_whole(load, write):
    rows = logs.aiperf_export([(-3, 1, 1), (-2, 9, 9), (-1, 9, 9), *REQUESTS])
    rows[0] |= {"metrics": {}, "error": {"code": 500}}
    rows[1]["metadata"]["benchmark_phase"], rows[2]["metadata"]["was_cancelled"] = "warmup", True
    rows[4]["metadata"]["x_correlation_id"] = "c0"
    trace = load(path=write(rows))
    assert (requests_of(trace), links(trace)) == (REQUESTS, [(1, 0, None)])
    assert "1 warm-up and 2 failed requests" in said(trace)


def test_guidellms_sample_and_failures_are_named(load, write):
    notes = said(load(path=write(logs.guidellm(REQUESTS, successful=90, errored=2, incomplete=1))))
    assert "lists only 3 of its 90 successful requests, so the rate is too low" in notes
    assert "3 requests failed or were cut off" in notes


def test_a_request_with_several_spans_counts_once(load, write):
    chat, cached = {"gen_ai.operation.name": "chat"}, {"gen_ai.usage.cache_read.input_tokens": 32}
    spans = [
        span(0, usage(300, 20), parent="http"),
        span(-1, {"http.request.method": "POST"}, "http", parent="client"),
        span(-2, chat | usage(300, 20), "client"),
        span(1, {"gen_ai.operation.name": "invoke_agent"} | usage(999, 99)),
        span(2, {"gen_ai.operation.name": "embeddings", "gen_ai.usage.input_tokens": 5}),
        span(3, chat),
        *(
            span(ms, usage(*counts) | cached | {"gen_ai.conversation.id": "a"})
            for ms, *counts in REQUESTS[1:]
        ),
    ]
    trace = load(path=write(spans))
    assert (requests_of(trace), links(trace)) == (REQUESTS, [(2, 1, None)])
    assert "3 of its 8 spans are requests" in said(trace)
    assert "1 calls have no gen_ai.usage.input_tokens" in said(trace)


def test_llmservingsims_sessions_wait_after_a_reply_and_share_by_token(load, write):
    first = {
        "input_toks": 40,
        "output_toks": 30,
        "input_tok_ids": [*range(40)],
        "output_tok_ids": [*range(40, 70)],
    }
    second = {"input_toks": 90, "output_toks": 5, "input_tok_ids": [*range(90)], "tool_duration_ns": 0}
    session = {
        "session_id": "a",
        "arrival_time_ns": 0,
        "sub_requests": [first | {"tool_duration_ns": 2 * 10**9}, second],
    }
    single = {
        "input_toks": 35,
        "output_toks": 1,
        "arrival_time_ns": 10**9,
        "input_tok_ids": [*range(20), *[0] * 15],
    }
    assert_sound(trace := load(path=write([single] * 101 + [session])))
    assert (links(trace), trace.after_reply, reply_blocks(trace)[0]) == ([(102, 0, 2)], True, 4)
    assert trace.tree.new_blocks()[[0, 1, 2, 102]].tolist() == [2, 1, 0, 1]


def test_tracelabs_replay_file_counts_its_prefixes(load, write):
    header = "session_id,arrival_time,round_idx,prefix_len,input_len,output_len,tool_wait_after_ms\n"
    assert (
        describe(load(path=write(header + "0,9,0,0,200,50,300\n0,9,1,250,30,5,0\n")))["input_tokens"] == 480
    )


TEXT_ONLY = {"spans": [span(0, {"gen_ai.operation.name": "chat", "gen_ai.input.messages": "[]"})]}
TOTALS = {"completed": 3, "total_input_tokens": 9, "total_output_tokens": 9}


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ({}, ""),
        (
            {"model_type": "llama", "layers": [1, 2]},
            "no column for input_tokens among 'model_type', 'layers'",
        ),
        ({"rows": [{"when": 1, "size": 2}]}, "no column for input_tokens among 'when', 'size'"),
        (TOTALS, "run it with --save-detailed"),
        ({"input_config": {}, "request_count": {"avg": 3}}, "they are in its profile_export.jsonl"),
        (logs.guidellm([], successful=9)[0], "keep no sample"),
        (TEXT_ONLY, "none of its 1 spans is a call with gen_ai.usage.input_tokens"),
    ],
    ids=["empty", "a config", "other rows", "vllm bench", "AIPerf", "GuideLLM", "spans"],
)
def test_valid_json_with_no_requests_is_refused_as_that(load, write, saving, document, cause):
    with pytest.raises(InputError, match=f"holds no requests.*{re.escape(cause)}"):
        load(path=write(SAVINGS[saving]([document])))


ARRAY = json.dumps(logs.plain(REQUESTS), indent=1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[]", ": it holds no requests"),
        ("[1, 2]", ":1: expected a JSON object, not 1"),
        (ARRAY.replace("64", "-64"), ", row 2: input_tokens -64 is negative"),
        (ARRAY.replace("64,", "64"), ":10: invalid JSON: Expecting ',' delimiter at column 3"),
        (ARRAY.replace("},", "}", 1), ":7: invalid JSON: expected ',' or ']'"),
        (ARRAY[:-1], ":16: invalid JSON: the file ends inside an array"),
        (ARRAY[:-4], ":12: invalid JSON: the file ends inside the value that starts here"),
        (ARRAY.replace("64", "1e" + "9" * 30), ":7: invalid JSON: a number is out of range"),
        ("[" * 100_000, ":1: invalid JSON: it is nested too deeply"),
        ([{"a": logs.plain(REQUESTS), "b": logs.plain(REQUESTS)}], ": a or b could hold its requests"),
        ([logs.by_column(REQUESTS)[0] | {"time_ms": [0]}], ":1: time_ms has not one value for each of the 3"),
        ([logs.vllm_bench(REQUESTS)[0] | {"start_times": [0]}], ":1: its lists of lengths and times differ"),
        ([{"time_ms": 0}, *logs.plain(REQUESTS)], ":1: input_tokens is missing"),
    ],
    ids=lambda value: value[-20:] if isinstance(value, str) else "",
)
def test_bad_json_is_reported_with_its_place(load, write, content, message):
    path = write(content)
    with pytest.raises(InputError, match=re.escape(f"{path}{message}")):
        load(path=path)


def test_json_that_is_nearly_too_deep_to_decode(load, write):
    for depth in range(880, 1000, 8):
        with pytest.raises(InputError):
            load(path=write('{"rows": [' + '{"a": ' * depth + "1" + "}" * depth + "]}"))


def test_a_title_in_brackets_opens_no_array(load, write):
    assert len(load(path=write("[2026-01-01] export\ntime_s,isl,osl\n0,5,1\n"))) == 1
