"""From a request's bytes to an endpoint, with no network."""

import json
from contextlib import ExitStack

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cascade.router.config import Address, endpoint_address
from cascade.router.features import SAMPLE_CHARS, bucket_of, language_of
from cascade.router.picker import Attempt, Endpoint, Picker
from cascade.router.request import APIS, Body, Prompt, Refusal, model_header, tried_models
from support.routed import fitted

COMPLETION, CHAT = APIS
SHORT = Prompt("hello", 5)


def picker_of(*models, router="laar"):
    endpoints = [Endpoint(Address("127.0.0.1", port)) for port in range(1, len(models) + 1)]
    for endpoint, model in zip(endpoints, models, strict=True):
        endpoint.model = model
    return Picker(endpoints, router, fitted(), 0.7)


def picked(picker, *attempt, **fields):
    with picker.route(Attempt(*attempt, **fields)) as (endpoint, _):
        return picker.endpoints.index(endpoint)


@pytest.mark.parametrize(
    ("text", "language"),
    [
        ("", "en"),
        ("Où est la clé ?", "en"),
        ("値は何ですか", "ja"),
        ("キー", "ja"),
        ("它的值是多少", "zh"),
        ("约翰・史密斯", "zh"),  # the middle dot is in the katakana block
        ("値は" + "x" * 10_000, "ja"),
        ("x" * 10_000 + "值", "zh"),
        ("x" * SAMPLE_CHARS + "値は" + "x" * SAMPLE_CHARS, "en"),
    ],
    ids=lambda value: value[:12],
)
def test_the_language_comes_from_the_two_ends(text, language):
    assert language_of(text) == language


def test_buckets_part_at_the_geometric_mean():
    assert [bucket_of(chars, [100, 400, 1600]) for chars in (0, 200, 201, 800, 801, 10**9)] == [
        0,
        0,
        1,
        1,
        2,
        2,
    ]
    assert bucket_of(10**9, [100]) == 0


@pytest.mark.parametrize(
    ("api", "body", "prompt"),
    [
        (COMPLETION, {"prompt": "値は"}, Prompt("値は", 2)),
        (COMPLETION, {"prompt": ["ab", "cde"]}, Prompt("cde", 5)),
        (COMPLETION, {"prompt": [5, 6, 7]}, Prompt("", 0, 3)),
        (COMPLETION, {"prompt": [[5, 6], [7]]}, Prompt("", 0, 3)),
        (
            CHAT,
            {
                "messages": [
                    {"role": "system", "content": "abc"},
                    {"role": "user", "content": [{"type": "image_url"}, {"type": "text", "text": "値は"}]},
                    {"role": "assistant", "content": None, "tool_calls": []},
                ]
            },
            Prompt("値は", 5),
        ),
        (CHAT, {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, Prompt("", 0)),
    ],
)
def test_each_form_of_prompt_is_read(api, body, prompt):
    assert Body(api, json.dumps(body).encode()).prompt == prompt


def test_only_the_model_is_rewritten():
    rest = b'"prompt":"\\u5024","seed":123456789012345678901234567890,"x":{"model": 1.10}}'
    assert Body(COMPLETION, b'{"model":7,"model":"a",' + rest).for_model("b") == b'{"model":"b",' + rest


_LEAVES = st.none() | st.integers() | st.floats() | st.sampled_from(["", "user", "値"])
_KEYS = st.sampled_from(["role", "content", "text"])
_VALUES = st.recursive(_LEAVES, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_KEYS, inner))


@settings(max_examples=60)
@given(st.sampled_from([COMPLETION, CHAT]), _VALUES)
def test_any_prompt_is_routed_or_refused_as_bad(api, value):
    try:
        body = Body(api, json.dumps({"prompt": value, "messages": value}).encode())
    except Refusal as refusal:
        outcome = refusal.status
    else:
        outcome = picked(picker_of("small", "large"), body.prompt)
    assert outcome in (400, 0, 1)


def test_any_model_name_survives_the_tried_list():
    names = ["org/model-1.5:8b", "a,b", " 100% 模型\r\n", "a,b"]
    header = ", ".join(map(model_header, names))
    assert header.startswith(names[0])
    assert header.isascii()
    assert list(tried_models(header)) == names


def test_language_and_length_change_the_pick():
    picker = picker_of("small", "large")
    prompts = [SHORT, Prompt("値は", 2), Prompt("x", 9000), Prompt("", 0, 200), Prompt("", 0, 300)]
    assert [picked(picker, prompt) for prompt in prompts] == [0, 1, 1, 0, 1]


def test_a_retry_avoids_every_replica_of_the_tried_model():
    assert picked(picker_of("small", "small", "large"), SHORT, "small") == 2


def test_tokens_in_flight_push_requests_away_until_they_end():
    """small costs 0.02·(25 + 17.5 n) with n in flight, and large 0.034·25."""
    picker = picker_of("small", "large")
    with ExitStack() as stack:
        models = [stack.enter_context(picker.route(Attempt(SHORT)))[1] for _ in range(3)]
        assert models == ["small", "small", "large"]
        assert [endpoint.tokens_in_flight for endpoint in picker.endpoints] == [50, 25]
    assert [(each.tokens_in_flight, each.requests_in_flight) for each in picker.endpoints] == [(0, 0)] * 2


def test_the_baselines_read_their_own_signals():
    picker = picker_of("small", "unfitted", router="load_aware")
    picker.endpoints[0].waiting = 1
    assert {picked(picker, SHORT, "unfitted") for _ in range(30)} == {1}

    picker = picker_of("small", "unfitted", router="session_affinity")
    assert {picked(picker, SHORT, session_token=picker.endpoints[1].session_token) for _ in range(30)} == {1}
    assert {picked(picker, SHORT, session_token="garbled") for _ in range(60)} == {0, 1}

    picker = picker_of("small", "unfitted", router="least_in_flight")
    with picker.route(Attempt(SHORT)) as (busy, _):
        assert {picker.endpoints[picked(picker, SHORT)] is busy for _ in range(30)} == {False}

    assert picked(picker_of("large", "small", router="fastest_untried"), Prompt("値は", 2)) == 1


def test_a_dropped_endpoint_loses_its_sessions():
    picker = picker_of(None, "large", router="session_affinity")
    assert picked(picker, SHORT, session_token=picker.endpoints[0].session_token) == 1


@pytest.mark.parametrize(
    ("url", "address"),
    [
        ("127.0.0.1:8001", "127.0.0.1:8001"),
        ("http://localhost:8001/v1/", "127.0.0.1:8001"),
        ("http://[::1]:8001", "[::1]:8001"),
    ],
)
def test_an_endpoint_is_named_by_ip_and_port(url, address):
    assert str(endpoint_address(url)) == address
