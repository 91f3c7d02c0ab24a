"""Turns, reused replies and tenants, through all that is done to a trace."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cascade.config.schema import TraceConfig
from cascade.traces.block_ids import ids_from_tree
from cascade.traces.branches import continued
from cascade.traces.scaling import scale_down
from cascade.traces.stats import describe
from cascade.traces.store import content_sha256, load_trace, save_trace
from cascade.traces.trace import Trace, merge
from cascade.traces.tree import PrefixTree, unshared_tree
from cascade.traces.turns import Turns
from support.sessions import links, reply_blocks

# Session 0 has three turns, each of which holds the prompt and the reply before it. Session 1 is one request.
TRACE = Trace(
    name="sessions",
    arrival_s=np.array([0.0, 1, 2, 10]),
    input_tokens=np.array([64, 48, 160, 320]),
    output_tokens=np.array([65, 0, 81, 5]),
    class_id=np.zeros(4, np.int32),
    conversation=np.array([0, 1, 0, 0]),
    tree=continued(unshared_tree([64, 48, 0, 0]), *np.array([[-1, -1, 0, 2], [0, 0, 8, 15], [4, 3, 10, 20]])),
    classes=("default",),
    synthetic=False,
    checksums={},
    turns=Turns(np.array([2, 3]), np.array([0, 2]), np.array([1.5, np.nan])),
    after_reply=True,
    tenant_id=np.array([1, 0, 1, 1], np.int32),
    tenants=("a", "b"),
)
PLAIN = replace(
    TRACE.take(np.array([1])),
    tree=PrefixTree(*np.array([[-1], [3], [0]], np.int32)),
    turns=None,
    after_reply=False,
    tenant_id=None,
    tenants=(),
)


def test_the_ideal_hit_counts_reused_replies():
    row = describe(TRACE)
    assert row["ideal_hit"] == (128 + 240) / 592
    assert (row["sessions"], row["session_requests_max"], row["think_p50_s"]) == (2, 3, 1.5)


def test_they_are_stored(tmp_path, assert_same_requests):
    save_trace(TRACE, tmp_path / "trace.npz")
    assert_same_requests(load_trace(tmp_path / "trace.npz"), TRACE)


def test_each_part_counts_in_the_checksum():
    changes = [
        {},
        {"turns": None},
        {"after_reply": False},
        {"tenants": ("a", "c")},
        {"tenant_id": np.zeros(4, np.int32)},
        {"tree": replace(TRACE.tree, reply_leaf=None)},
    ]
    assert len({content_sha256(replace(TRACE, **change)) for change in changes}) == len(changes)


def test_a_trace_without_them_is_stored_as_released(tmp_path):
    save_trace(PLAIN, tmp_path / "trace.npz")
    with np.load(tmp_path / "trace.npz") as arrays:
        assert arrays.files[2:] == (
            [
                "arrival_s",
                "input_tokens",
                "output_tokens",
                "class_id",
                "conversation",
                "parent",
                "blocks",
                "leaf",
            ]
        )
        assert b"tenants" not in arrays["labels"].tobytes()
    assert content_sha256(PLAIN) == "89a39fbd57dee6558a3f063942a194b5a92a207f3e18911ae9fe915dddc1cbc0"


def test_a_first_part_of_sessions_that_start_at_once_is_whole_sessions():
    first = replace(TRACE, arrival_s=np.array([0.0, 0, 2, 10])).first_part(0.5)
    assert first.input_tokens.tolist() == [64, 160, 320]


def test_a_first_part_keeps_its_turns():
    first = TRACE.first_part(0.5)
    assert (links(first), reply_blocks(first), first.tenant_id.tolist()) == (
        [(2, 0, 1.5)],
        [8, 3, 15],
        [1, 0, 1],
    )


def test_each_repeat_has_sessions_and_prefixes_of_its_own(assert_same_requests):
    twice = TRACE.repeated(2)
    assert twice.conversation.tolist() == [0, 1, 0, 0, 2, 3, 2, 2]
    assert links(twice) == [(2, 0, 1.5), (3, 2, None), (6, 4, 1.5), (7, 6, None)]
    assert describe(twice)["ideal_hit"] == describe(TRACE)["ideal_hit"]
    assert_same_requests(twice.take(np.arange(4, 8)), TRACE)
    assert_same_requests(twice.take(np.arange(8)), twice)
    assert_same_requests(TRACE.repeated(1), TRACE)
    assert (PLAIN.repeated(3).turns, PLAIN.repeated(3).tree.leaf.tolist()) == (None, [0, 1, 2])


def test_merging_renumbers_turns_and_names_tenants():
    merged = merge("both", [PLAIN, TRACE])
    assert (links(merged), merged.after_reply) == ([(3, 0, 1.5), (4, 3, None)], True)
    assert reply_blocks(merged) == [8, 3, 3, 15, 20]
    assert [merged.tenants[each] for each in merged.tenant_id] == ["b", "default", "a", "b", "b"]


@pytest.mark.parametrize(
    ("scales", "outputs", "blocks"),
    [
        ({"input_scale": 0.5}, [65, 0, 81, 5], [4, 1, 7, 10]),
        ({"output_scale": 0.5}, [32, 0, 40, 2], [5, 3, 12, 20]),
        ({"input_scale": 0.5, "output_scale": 0.01}, [1, 0, 1, 1], [2, 1, 5, 10]),
    ],
)
def test_scaling_leaves_no_reply_more_blocks_than_its_tokens(scales, outputs, blocks):
    scaled = scale_down(TRACE, TraceConfig("", None, None, "table", 1.0, **scales), 0)
    assert (scaled.output_tokens.tolist(), reply_blocks(scaled), links(scaled)) == (
        outputs,
        blocks,
        links(TRACE),
    )


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_a_continued_tree_matches_a_block_by_block_reference(data):
    rows, texts = [], []  # a text is a prompt and three blocks of reply
    for request in range(data.draw(st.integers(1, 9))):
        base = data.draw(st.integers(-1, request - 1))
        shared = data.draw(st.integers(0, len(texts[base]))) if base >= 0 else 0
        prompt = shared + data.draw(st.integers(0, 3))
        rows.append((base, shared, prompt))
        texts.append(
            (texts[base][:shared] if shared else []) + [(request, at) for at in range(shared, prompt + 3)]
        )
    base, shared, blocks = np.array(rows).T
    tree = continued(unshared_tree(16 * blocks), base, shared, blocks)
    prompts = zip(ids_from_tree(tree, 16 * blocks), texts, blocks, strict=True)
    pairs = {pair for ids, text, count in prompts for pair in zip(ids, text[:count], strict=True)}
    assert len(pairs) == len({ours for ours, _ in pairs}) == len({theirs for _, theirs in pairs})
    reused = [max([blocks[request], *shared[base == request]]) for request in range(len(rows))]
    assert (reply_blocks(replace(TRACE, tree=tree)) or blocks.tolist()) == reused
