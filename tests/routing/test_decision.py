"""From a request's bytes to one of several models, with no network."""

import json
from contextlib import ExitStack

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cascade.router.config import endpoint_address
from cascade.router.features import SAMPLE_CHARS, bucket_of, language_of
from cascade.router.metrics import Metrics
from cascade.router.model_picker import ModelPicker
from cascade.router.picker import Attempt
from cascade.router.prompt import APIS, Prompt
from cascade.router.request import Body, Refusal, model_header, tried_models
from support.routed import endpoints_of, fitted, picked

COMPLETION, CHAT = APIS
SHORT = Prompt("hello", 5)


def picker_of(*models, router="laar"):
    return ModelPicker(endpoints_of(*models), router, fitted(), 0.7)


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
        (CHAT, {"messages": [{"role": "user", "content": ["hi", {"text": "値は"}]}]}, Prompt("hi値は", 4)),
        (
            CHAT,
            {"messages": [{"role": "user", "content": [{"image_url": "x", "text": None}]}]},
            Prompt("", 0),
        ),
        (CHAT, {"messages": [{"author": {"role": "user"}, "content": [{"text": "hi"}]}]}, Prompt("hi", 2)),
        (COMPLETION, {"prompt_embeds": "AAAA"}, Prompt("", 0)),
        (COMPLETION, {"prompt": None, "prompt_embeds": ["AAAA"]}, Prompt("", 0)),
        (COMPLETION, {"prompt": "", "prompt_embeds": "AAAA"}, Prompt("", 0)),
        (COMPLETION, {"prompt": [5.0, 6]}, Prompt("", 0, 2)),
        (COMPLETION, {"prompt": [["5", 2**70]]}, Prompt("", 0, 2)),
    ],
)
def test_each_form_of_prompt_is_read(api, body, prompt):
    assert Body(api, json.dumps(body).encode()).prompt._replace(encoded=b"") == prompt


@pytest.mark.parametrize(
    "content",
    [
        b'{"prompt": "a", "logit_bias": {"7": -Infinity}}',
        b'{"prompt": "a", "top_p": 1e999}',
        b'{"prompt": "a\\ud83d", "user": "\\ud83d"}',
        '{"prompt": "値"}'.encode("utf-8-sig"),
    ],
)
def test_json_that_only_pythons_parser_takes_is_passed_on(content):
    assert json.loads(Body(COMPLETION, content).for_model("b")) == json.loads(content) | {"model": "b"}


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


def test_the_model_that_a_request_names_does_not_bind_laar():
    assert picked(picker_of("small", "large"), SHORT, model="large") == 0


def test_a_retry_avoids_every_replica_of_the_tried_model():
    assert picked(picker_of("small", "small", "large"), SHORT, "small") == 2


def test_tokens_in_flight_push_requests_away_until_they_end():
    """small costs 0.02·(25 + 17.5 n) with n in flight, and large 0.034·25."""
    picker = picker_of("small", "large")
    with ExitStack() as stack:
        models = [stack.enter_context(picker.route(Attempt(SHORT))).model for _ in range(3)]
        assert models == ["small", "small", "large"]
        assert [endpoint.tokens_in_flight for endpoint in picker.endpoints] == [50, 25]
    assert [(each.tokens_in_flight, each.requests_in_flight) for each in picker.endpoints] == [(0, 0)] * 2


def test_the_baselines_read_their_own_signals():
    picker = picker_of("small", "unfitted", router="load_aware")
    picker.endpoints[0].metrics = Metrics(waiting=1)
    assert {picked(picker, SHORT, "unfitted") for _ in range(30)} == {1}

    picker = picker_of("small", "unfitted", router="session_affinity")
    assert {picked(picker, SHORT, session_token=picker.endpoints[1].session_token) for _ in range(30)} == {1}
    assert {picked(picker, SHORT, session_token="garbled") for _ in range(60)} == {0, 1}

    picker = picker_of("small", "unfitted", router="least_in_flight")
    with picker.route(Attempt(SHORT)) as busy:
        assert {picker.endpoints[picked(picker, SHORT)] is busy.endpoint for _ in range(30)} == {False}

    assert picked(picker_of("large", "small", router="fastest_untried"), Prompt("値は", 2)) == 1


def test_a_dropped_endpoint_loses_its_sessions():
    picker = picker_of("small", "large", router="session_affinity")
    picker.endpoints[0].drop()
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
