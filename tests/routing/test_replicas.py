"""What the picker tells the routers of policy/routing.py, with no network."""

import json
from collections import Counter

import pytest

from cascade.policy import routing
from cascade.router.metrics import Metrics, read_metrics
from cascade.router.picker import Attempt
from cascade.router.replica_picker import DEFAULT_INDEX_TOKENS, ReplicaPicker
from cascade.router.request import Body, Refusal
from support.routed import endpoints_of, picked


def body_of(**fields):
    return Body("/v1/completions", json.dumps({"prompt": "hello"} | fields).encode())


def prompt_of(tokens, token_id=1):
    return body_of(prompt=[token_id] * tokens).prompt


SHORT, LONG = prompt_of(10), prompt_of(1000)


@pytest.fixture
def asked(monkeypatch):
    """The arguments of each call of the simulator's own `pick`."""
    calls, pick = [], routing.pick
    monkeypatch.setattr(routing, "pick", lambda *arguments: calls.append(arguments) or pick(*arguments))
    return calls


@pytest.mark.parametrize("router", routing.ROUTERS)
def test_a_request_that_names_a_model_goes_only_to_its_endpoints(router, asked):
    picker = ReplicaPicker(endpoints_of("a", "b", "a tuned", "b"), router)
    for model, allowed in {"a": {0, 2}, "b": {1, 3}, "tuned": {2}}.items():
        assert {picked(picker, LONG, model=model) for _ in range(10)} <= allowed
        assert picker.route(Attempt(LONG, model=model)).model == model
    assert {routing.ROUTERS[code] for code, _, _ in asked} == {router}


def test_any_other_name_goes_to_any_endpoint_as_its_first_model():
    picker = ReplicaPicker(endpoints_of("a tuned", "b"), "round_robin")
    assert [picker.route(Attempt(SHORT, model=name)).model for name in ("any", "", "x")] == ["a", "b", "a"]


def test_a_model_whose_endpoints_are_down_or_not_hinted_gets_no_other():
    picker = ReplicaPicker(endpoints_of("a", "b", "c"), "random")
    picker.endpoints[0].drop()
    for model, subset in [("a", None), ("b", {picker.endpoints[2].address})]:
        with pytest.raises(Refusal, match=f"no endpoint of {model} is live") as refusal:
            picked(picker, SHORT, model=model, subset=subset)
        assert refusal.value.status == 503


def test_each_model_takes_its_own_turns_among_its_live_endpoints():
    picker = ReplicaPicker(endpoints_of("a", "a", "a", "b", "b"), "round_robin")
    picker.endpoints[1].drop()
    assert [picked(picker, SHORT, model=model) for model in "abababab"] == [0, 3, 2, 4] * 2


def test_a_candidate_holds_the_metrics_the_counts_and_the_match(asked):
    picker = ReplicaPicker(endpoints_of("a"), "dynamo")
    picker.endpoints[0].metrics = Metrics(waiting=3, kv_usage=0.25)

    def seen():
        picked(picker, prompt_of(700))
        _, (each,), query = asked[-1]
        assert (each.waiting, each.kv_usage, each.hbm_tokens, query.tokens) == (3, 0.25, 640, 700)
        return each.requests, each.active_tokens, each.shared_tokens, each.pending_tokens

    with picker.route(Attempt(LONG)) as first, picker.route(Attempt(prompt_of(1200))):
        assert seen() == (2, 2200 - 960, 640, 1000 + 1200 - 960)
        first.end_prefill()
        first.end_prefill()
        assert seen() == (2, 2200 - 960, 640, 240)
    assert seen() == (0, 0, 0, 0)


@pytest.mark.parametrize(
    "router", ["llm_d", "sglang", "dynamo", "cache_aware", "prefill_load", "cache_first"]
)
def test_a_prefix_draws_its_requests_until_its_endpoint_is_dropped(router, asked):
    picker = ReplicaPicker(endpoints_of("a tuned", "a tuned", "a tuned"), router)

    def best_match(**fields):
        picked(picker, LONG, **fields)
        return max(each.hbm_tokens for each in asked[-1][1])

    home = picked(picker, LONG)
    assert {picked(picker, LONG, model="a") for _ in range(10)} == {home}
    assert (best_match(), best_match(cache_salt="salt"), best_match(model="tuned")) == (960, 0, 0)
    picker.endpoints[home].drop()
    picker.endpoints[home].update(["a"], Metrics())
    assert best_match() == 0


@pytest.mark.parametrize(
    ("index_tokens", "cache_tokens", "held_tokens"),
    [(640, 1280, 640), (None, 1280, 1280), (None, None, DEFAULT_INDEX_TOKENS)],
)
def test_the_index_is_sized_by_the_key_or_else_by_the_server(index_tokens, cache_tokens, held_tokens):
    picker = ReplicaPicker(endpoints_of("a"), "llm_d", index_tokens)
    picker.endpoints[0].metrics = Metrics(cache_tokens=cache_tokens)
    for letter in "abc":
        picked(picker, body_of(prompt=letter * 4_000_000).prompt)
    assert len(picker.endpoints[0].index) * 64 == held_tokens


def test_sessions_stay_also_with_another_picker_and_the_rest_are_spread():
    picker, restarted = (ReplicaPicker(endpoints_of("a", "a", "a"), "session") for _ in range(2))
    homes = {name: picked(picker, SHORT, session_id=name) for name in (f"chat-{n}" for n in range(300))}
    assert {name: picked(restarted, LONG, session_id=name) for name in homes} == homes
    assert all(70 < count < 130 for count in Counter(homes.values()).values())
    assert {picked(picker, SHORT) for _ in range(100)} == {0, 1, 2}


@pytest.mark.parametrize(
    ("headers", "fields", "session_id"),
    [
        ({"x-user-id": "b", "x-session-id": "a"}, {"user": "c"}, "a"),
        ({"x-session-id": "", "x-correlation-id": "a"}, {}, "a"),
        ({}, {"user": "b", "session_params": {"session_id": "a"}}, "a"),
        ({}, {"user": None, "session_params": [], "session_id": 7}, "7"),
        ({"x-request-id": "a"}, {"user": {}}, ""),
    ],
)
def test_a_session_is_named_by_a_header_or_else_by_the_body(headers, fields, session_id):
    assert body_of(**fields).session_id(headers) == session_id


def test_the_body_names_the_model_and_the_salt():
    named, unnamed = body_of(model="a", cache_salt="b"), body_of(model=None)
    assert (named.model, named.cache_salt, unnamed.model, unnamed.cache_salt) == ("a", "b", "", "")


def cache_config(tokens):
    labels = f'block_size="16",hash_block_size="4",kv_cache_size_tokens="{tokens}",num_gpu_blocks="100"'
    return "\n".join(f'vllm:cache_config_info{{engine="{n}",{labels}}} 1.0' for n in range(2))


@pytest.mark.parametrize(
    ("page", "metrics"),
    [
        ("", Metrics()),
        ('vllm:kv_cache_usage_perc{e="0"} 0.25\nvllm:kv_cache_usage_perc{e="1"} 0.75', Metrics(kv_usage=0.5)),
        ("vllm:gpu_cache_usage_perc 5e-05\nvllm:cpu_cache_usage_perc 0.9", Metrics(kv_usage=5e-5)),
        ("vllm:gpu_cache_usage_perc 0.9\nvllm:kv_cache_usage_perc 0.1", Metrics(kv_usage=0.1)),
        ("vllm:kv_cache_usage_perc NaN", Metrics()),
        (cache_config(700), Metrics(cache_tokens=1400)),
        (cache_config(None), Metrics(cache_tokens=1600)),
        ('vllm:cache_config_info{block_size="16",num_gpu_blocks="None"} 1.0', Metrics()),
    ],
    ids=["none", "two engines", "the old name", "both names", "NaN", "tokens", "blocks", "no size"],
)
def test_the_cache_is_read_from_the_metrics(page, metrics):
    assert read_metrics(page.encode()) == metrics
