"""Columns that change what a count means, and the unit under Mooncake's names."""

import pandas as pd
import pytest

from cascade.errors import InputError
from cascade.traces.stats import describe
from support.sessions import assert_sound

BLIS = (
    "session_id,prefix_group,prefix_length,input_tokens,output_tokens,server_input_tokens,arrival_time_us\n"
)


def said(trace):
    return "\n".join(trace.notes)


def mooncake(*times):
    return [{"timestamp": time, "input_length": 900, "output_length": 60} for time in times]


def test_decimals_that_fit_both_units_need_the_key(load, write):
    path = write(mooncake(0.0, 18.5, 41.25, 72.75, 100.0))
    with pytest.raises(InputError, match=r"seconds would give 0.05 .* milliseconds 50; set trace.time_unit"):
        load(path=path)
    assert describe(load(path=path, time_unit="s"))["qps"] == 0.05


@pytest.mark.parametrize(
    ("times", "span_s", "rates"),
    [
        ((0, 0.2, 0.5), 0.5, "6 requests a second, and milliseconds 6000; seconds are taken"),
        ((0, 20, 60), 0.06, "0.05 requests a second, and milliseconds 50; milliseconds are taken"),
        ((0, 250.5, 1000), 1, "0.003 requests a second, and milliseconds 3; milliseconds are taken"),
        ((0, 3000, 3_600_000), 3600, None),
        ((1_700_000_000, 1_700_000_060), 60, None),
    ],
    ids=["too close for ms", "whole", "far apart", "weeks in seconds", "since 1970"],
)
def test_a_doubtful_unit_gets_a_note_with_both_rates(load, write, times, span_s, rates):
    for trace in (load(path=write(mooncake(*times))) for _ in ("read", "cached")):
        assert trace.arrival_s[-1] == span_s
        assert (
            rates in said(trace) and "set trace.time_unit" in said(trace)
            if rates
            else "no unit" not in said(trace)
        )


def test_the_published_mooncake_trace_is_in_no_doubt(load, real_traces):
    trace = load(path=real_traces / "conversation_trace.jsonl")
    assert (round(describe(trace)["qps"], 2), len(trace.notes)) == (3.4, 1)


def test_bliss_prefix_is_added_and_shared_in_its_group(load, write):
    row = describe(
        load(path=write(BLIS + "".join(f",g,4096,64,20,4160,{2 * 10**6 * n}\n" for n in range(4))))
    )
    assert (row["input_tokens"], round(row["ideal_hit"], 3)) == (16_640, 0.738)

    trace = load(
        path=write(BLIS + ",a,32,16,1,0,0\n,b,64,16,1,0,1\n,a,64,16,1,0,2\n,,0,16,1,35,3\n,,0,16,1,0,4\n")
    )
    assert (trace.input_tokens.tolist(), trace.tree.new_blocks().tolist()) == (
        [48, 80, 80, 35, 16],
        [3, 5, 3, 2, 1],
    )


@pytest.mark.parametrize(
    ("history", "prompts", "new_blocks"),
    [("included", [224, 96, 80], [14, 2, 1]), ("added", [224, 273, 290], [14, 2, 1])],
)
def test_a_sessions_turns_hold_its_groups_prefix_once(load, write, history, prompts, new_blocks):
    trace = load(path=write(BLIS + "s,g,64,160,17,0,0\ns,g,64,32,1,0,1\ns,g,64,16,1,0,2\n"), history=history)
    assert_sound(trace)
    assert (trace.input_tokens.tolist(), trace.tree.new_blocks().tolist()) == (prompts, new_blocks)


def test_a_group_needs_its_prefixs_length(load, write):
    with pytest.raises(InputError, match=":3: prefix_length is missing"):
        load(path=write(BLIS + ",,,16,1,0,0\n,g,,16,1,0,1\n"))


def test_bliss_history_starts_afresh_at_a_reset(load, write):
    rows = "s,,0,100,50,0,0,\ns,,0,200,10,0,1,\ns,,0,0,40,0,2,120\ns,,0,30,10,0,3,\n"
    assert_sound(trace := load(path=write(BLIS.strip() + ",input_tokens_reset\n" + rows)))
    assert trace.input_tokens.tolist() == [100, 350, 120, 190]


def log(*usages):
    return [{"time_s": at, "usage": usage | {"output_tokens": 120}} for at, usage in enumerate(usages)]


def split(read, written, name="input_tokens", count=5):
    return {name: count, "cache_read_input_tokens": read, "cache_creation_input_tokens": written}


def test_cached_tokens_that_are_counted_apart(load, write, assert_same_requests):
    rows = log(split(0, 12_000), split(12_000, 800), split(12_800, 700))
    trace = load(path=write(rows))
    assert trace.input_tokens.sum() == 38_315
    assert "are added to usage.input_tokens (or set trace.cached_tokens=included)" in said(trace)
    assert "had 65% of the prompt tokens cached" in said(trace)
    assert_same_requests(load(frame=pd.DataFrame(rows)), trace)
    assert load(path=write(rows), cached_tokens="included").input_tokens.sum() == 15


@pytest.mark.parametrize(
    ("usages", "keys", "prompts"),
    [
        ([split(40, 10, count=100)], {}, [150]),
        ([split(40, 10, "prompt_tokens", 100) | {"prompt_tokens_details": {"cached_tokens": 40}}], {}, [100]),
        (
            [{"input_tokens": 100, "input_tokens_details": {"cached_tokens": 40}}, split(40, 10)],
            {},
            [100, 55],
        ),
        ([{"prompt_tokens": 10, "cached_tokens": 40}], {}, [50]),
        ([{"prompt_tokens": 100, "cached_tokens": 40}], {"cached_tokens": "added"}, [140]),
        ([{"prompt_tokens": 100, "cached_tokens": count} for count in (None, -1, "N/A")], {}, [100] * 3),
        ([*[{"input_tokens": 5}] * 150, split(40, 10)], {}, [*[5] * 150, 55]),
    ],
    ids=["Anthropic", "a gateway", "two providers", "more than the input", "the key", "unknown", "late"],
)
def test_whether_the_input_includes_its_cached_tokens(load, write, usages, keys, prompts):
    assert load(path=write(log(*usages)), **keys).input_tokens.tolist() == prompts


def test_prompts_with_cached_tokens_are_whole_even_if_they_shrink(load, write):
    rows = [row | {"session_id": "a"} for row in log(split(0, 900), split(100, 0), split(50, 0))]
    assert load(path=write(rows)).input_tokens.tolist() == [905, 105, 55]


@pytest.mark.parametrize(
    ("usage", "keys", "message"),
    [
        (split(10**8, 0), {}, ":1: usage.input_tokens and its other parts are over the limit"),
        (
            {"input_tokens": 5},
            {"cached_tokens": "added"},
            "trace.cached_tokens needs a count of cached tokens",
        ),
    ],
)
def test_bad_counts_are_refused(load, write, usage, keys, message):
    with pytest.raises(InputError, match=message):
        load(path=write(log(usage)), **keys)


@pytest.mark.parametrize("rows_before", [0, 150])
def test_other_counts_of_tokens_are_named(load, write, rows_before):
    row = {"time_s": 0, "isl": 5, "osl": 1}
    counts = {"prefix_len": 1, "reasoningTokens": 1, "System Token Count": 1}
    others = {"tokens_per_s": 1, "time_to_first_token": 1, "output_token_ids": [1], "auth_token": "x"}
    assert (
        load(path=write([row] * rows_before + [row | counts | others]))
        .notes[-1]
        .endswith(
            "look like counts of tokens, and are not read: prefix_len, reasoningTokens, System Token Count"
        )
    )


def grouped(*dicts, tokens=100):
    return [
        row | {"input_length": tokens, "hash_ids": ids}
        for row, ids in zip(mooncake(0, 82, 93), dicts, strict=False)
    ]


def test_groups_of_block_ids_are_joined(load, write):
    rows = grouped({"system": [1, 2], "user": [3]}, {"system": [1, 2], "user": [4]}, tokens=1536)
    for trace in (load(path=write(rows)), load(frame=pd.DataFrame(rows))):
        assert trace.tree.new_blocks().tolist() == [96, 32]


def test_ragpulses_pieces_have_their_lengths_beside_it(load, write):
    dicts = [{"sys_prompt": [1, second], "user_input": [4] * 3} for second in (2, 3, 2)]
    path = write([row | {"session_id": "a"} for row in grouped(*dicts, tokens=1700)], "0_trace.jsonl")
    alone = load(path=path)
    assert (alone.arrival_s.tolist(), describe(alone)["ideal_hit"]) == ([0, 82, 93], 0)
    assert "hash_ids is not read" in said(alone)

    for first, shared in ((40, [0, 2, 4]), (100, [0, 6, 8])):  # the cached trace must follow them
        lengths = [{"sys_prompt_id": id_, "token_length": n} for id_, n in ((1, first), (2, 30), (3, 30))]
        write(lengths, "1_sys_prompt.jsonl")
        assert_sound(trace := load(path=path))
        assert (1700 // 16 - trace.tree.new_blocks()).tolist() == shared
        assert "3 prompts have a piece of unknown length" in said(trace)
    assert list(trace.checksums) == ["0_trace.jsonl", "1_sys_prompt.jsonl"]
