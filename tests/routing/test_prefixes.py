"""The picker's prefix index, and the bytes of a prompt that it hashes."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cascade.router.prefixes import PrefixIndex, block_hashes
from cascade.router.prompt import APIS
from cascade.router.request import Body

COMPLETION, CHAT = APIS
SYSTEM = {"role": "system", "content": "s" * 1024}
TOOL = {"type": "function", "function": {"name": "look", "description": "d" * 1024}}


def blocks(letters, model="m", cache_salt=""):
    """A block of 64 tokens for each letter."""
    return block_hashes("".join(letter * 256 for letter in letters).encode(), model, cache_salt)


def encoded(**body):
    return Body(CHAT if "messages" in body else COMPLETION, json.dumps(body).encode()).prompt.encoded


def matched_tokens(first, second):
    index = PrefixIndex()
    index.add(block_hashes(first, "m", ""), 10**6)
    return index.matched_tokens(block_hashes(second, "m", ""))


def user(*content):
    return {"role": "user", "content": list(content)}


def image(url):
    return {"type": "image_url", "image_url": {"url": url}}


def test_a_block_matches_only_after_the_same_prefix_for_the_same_model_and_salt():
    index = PrefixIndex()
    index.add(blocks("abc"), 1000)
    matches = {each: index.matched_tokens(blocks(each)) for each in ("abc", "abcd", "ab", "axc", "bc", "")}
    assert matches == {"abc": 192, "abcd": 192, "ab": 128, "axc": 64, "bc": 0, "": 0}
    assert index.matched_tokens(blocks("abc", model="other")) == 0
    assert index.matched_tokens(blocks("abc", cache_salt="other")) == 0


def test_the_least_recent_prompt_loses_its_end_first():
    index = PrefixIndex()
    for letters in ("abc", "xy", "a", "pq"):
        index.add(blocks(letters), 6 * 64)
    assert [index.matched_tokens(blocks(each)) for each in ("abc", "xy", "pq")] == [128, 128, 128]
    index.add(blocks("mn"), 6 * 64)
    assert [index.matched_tokens(blocks(each)) for each in ("abc", "xy", "pq")] == [64, 64, 128]


def test_a_prompt_longer_than_the_index_keeps_its_start():
    index = PrefixIndex()
    index.add(blocks("abcde"), 191)
    assert (len(index), index.matched_tokens(blocks("abcde"))) == (2, 128)


@given(st.lists(st.tuples(st.text("ab", max_size=6), st.integers(1, 8)), max_size=20))
def test_the_index_is_a_bounded_lru_of_prefixes_though_its_capacity_changes(steps):
    index, recent = PrefixIndex(), []
    for letters, capacity in steps:
        prefixes = [letters[: end + 1] for end in range(len(letters))]
        assert index.matched_tokens(blocks(letters)) == 64 * sum(each in recent for each in prefixes)
        index.add(blocks(letters), 64 * capacity)
        recent = list(dict.fromkeys(prefixes + recent))[:capacity]
        assert len(index) == len(recent) <= capacity


@pytest.mark.parametrize(
    ("first", "second", "tokens"),
    [
        (list(range(200)), list(range(200)), 192),
        (list(range(200)), [*range(127), 9, *range(128, 200)], 64),
        (list(range(200)), [list(range(128)), [5]], 128),
        ("a" * 600, "a" * 512 + "b", 128),
        ("値" * 256, ["値" * 256], 192),
        ("a" * 255, "a" * 255, 0),
    ],
    ids=["ids", "ids that part", "a batch", "text", "three bytes a character", "under a block"],
)
def test_completions_share_their_whole_blocks(first, second, tokens):
    assert matched_tokens(encoded(prompt=first), encoded(prompt=second)) == tokens


def test_a_chats_next_turn_begins_with_the_turn_before_however_its_text_is_wrapped():
    call = {"role": "assistant", "content": None, "tool_calls": [{"function": {"arguments": "a" * 4000}}]}
    first = encoded(tools=[TOOL], messages=[SYSTEM, {"role": "user", "content": "hi"}])
    second = encoded(messages=[SYSTEM, user({"type": "text", "text": "hi"}), call], tools=[TOOL])
    assert second.startswith(first)
    assert len(first) > 2048
    assert len(second) > len(first) + 4000


@pytest.mark.parametrize(
    "change",
    [
        {"tools": [TOOL]},
        {"documents": [{"text": "more"}]},
        {"messages": [user(image("cat")) | {"role": "developer"}, SYSTEM]},
        {"messages": [user(image("dog")), SYSTEM]},
    ],
    ids=["tools", "documents", "role", "image"],
)
def test_chats_that_differ_at_the_start_share_nothing(change):
    chat = {"messages": [user(image("cat")), SYSTEM]}
    assert matched_tokens(encoded(**chat), encoded(**chat)) == 256
    assert matched_tokens(encoded(**chat), encoded(**chat | change)) == 0


def test_media_do_not_count_as_text():
    assert len(encoded(messages=[user(image("A" * 100_000))])) < 64
    assert len(encoded(prompt_embeds="A" * 100_000)) < 64
