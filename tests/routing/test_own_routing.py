"""A policy file's `route` and `on_route` in the picker."""

import asyncio
import json
import logging
import random
from contextlib import ExitStack
from pathlib import Path

import aiohttp
import pytest

from cascade.cli.main import main
from cascade.config.compose import checked, compose
from cascade.errors import InputError
from cascade.router import own_routing, serve
from cascade.router.config import RouteConfig
from cascade.router.picker import Attempt
from cascade.router.request import Body
from support.cases import Req, own_policy, run_case
from support.routed import endpoints_of, picked, replicas, route

SOURCE = """
class Params:
    stay = 300.0
class TenantState:
    last = -1
class SessionState:
    home = -1
class InstanceState:
    placed = 0
def route(request, instance):
    cost = instance.pending_tokens + 40 * instance.requests + 25 * instance.state.placed - instance.cached_tokens
    cost += request.input_tokens * (request.tenant_state.last == instance.number and request.tenant != "any")
    return cost - Params.stay * (request.session_state.home == instance.number)
def on_route(request, instance):
    request.tenant_state.last = request.session_state.home = instance.number
    instance.state.placed += 1
"""
SCHEDULING = "SWITCHES = {'spill': True}\ndef order(request): return 1\ndef spare(): pass\n"


def prompt_of(token_ids):
    return Body("/v1/completions", json.dumps({"prompt": token_ids}).encode()).prompt


SHORT = prompt_of([1] * 10)


def picker_of(source, *overrides):
    Path("mine.py").write_text(source)
    config = checked(compose("route", ["policy.path=mine.py", *overrides]), RouteConfig)
    return serve._picker(config, endpoints_of("a", "a", "a"))


@pytest.mark.parametrize("router", ["cache_aware", "cache_first"])
def test_it_picks_as_the_simulator_does(router):
    """Requests come in bursts, during which none ends, and share whole blocks of the picker's 64 tokens."""
    rng, picker = random.Random(0), picker_of(SOURCE, f"router={router}", "policy.params.stay=200")
    trace, numbers = [], []
    for burst in range(15):
        with ExitStack() as in_flight:
            for group in rng.sample(range(12), 6):
                ids, session = (group,) * 4 * rng.randint(1, 4), rng.randrange(20)
                tenant, tokens = rng.choice(["a", "b", "any"]), 16 * len(ids) + rng.randint(1, 15)
                trace.append(Req(100 * burst, tokens, ids=ids, session=session, tenant=tenant))
                attempt = Attempt(prompt_of([group] * tokens), session_id=f"chat {session}", tenant=tenant)
                numbers.append(
                    picker.endpoints.index(in_flight.enter_context(picker.route(attempt)).endpoint)
                )
    policy = (
        own_policy(Path("mine.py").absolute()) | {"params": {"stay": 200}} if router == "cache_aware" else {}
    )
    simulated, _ = run_case(trace, policy=policy, cluster={"instances": 3, "router": router})
    assert numbers == simulated.instance.tolist()
    assert min(map(numbers.count, range(3))) > 15


def test_states_are_bounded_and_a_request_with_no_session_has_its_own(monkeypatch):
    monkeypatch.setattr(own_routing, "MAX_STATES", 2)
    counts = "class SessionState:\n    n = 0\ndef on_route(r, i): r.session_state.n += 1\n"
    picker = picker_of(f"{counts}def route(r, i): return i.number != r.session_state.n")
    names = ["a", "", "", "b", "a", "c", "b", "c"]
    assert [picked(picker, SHORT, session_id=name) for name in names] == [0, 0, 0, 0, 1, 0, 0, 1]


def test_draws_follow_the_seed():
    def picks(seed):
        picker = picker_of("import random\ndef route(r, i): return random.random()", f"seed={seed}")
        return [picked(picker, SHORT) for _ in range(30)]

    assert picks(1) == picks(1) != picks(2)


def test_a_mistake_fails_no_request_and_is_logged_once(caplog):
    picker = picker_of("def route(r, i):\n    return 1 / (r.input_tokens - 10)")
    assert [picked(picker, SHORT) for _ in range(3)] == [0, 1, 2]
    assert caplog.text.count("mine.py, line 2: ZeroDivisionError") == 1


@pytest.mark.parametrize(
    ("source", "router", "said"),
    [
        (SOURCE, "laar", "mine.py gives route, on_route, with stay=300.0. The picker runs route, on_route."),
        (SOURCE, "llm_d", "The picker runs on_route. router=llm_d replaces route."),
        (SOURCE, "load_aware", "runs none of it. router=load_aware replaces route, on_route."),
        (
            SOURCE + SCHEDULING,
            "laar",
            "spare(). The picker runs route, on_route. It cannot honour order, SWITCHES",
        ),
    ],
)
def test_it_says_at_start_up_what_it_cannot_honour(source, router, said, caplog):
    with caplog.at_level(logging.INFO, "cascade"):
        picker_of(source, f"router={router}")
    assert said in caplog.text


def test_a_named_policy_or_a_wrong_parameter_stops_it(capsys):
    assert main(["route", "policy=vtc"]) == 2
    assert "give it router=NAME or policy.path=FILE" in capsys.readouterr().err
    with pytest.raises(InputError, match=r"policy\.params\.go is not among its parameters: stay"):
        picker_of(SOURCE, "policy.params.go=1")
    with pytest.raises(InputError, match=r"there is no policy\.path"):
        serve._picker(checked(compose("route", ["router=random", "policy.params.go=1"]), RouteConfig), [])


def test_the_command_routes_by_a_requests_tenant_or_else_its_class():
    async def scenario():
        Path("mine.py").write_text(
            "def route(r, i): return i.number != len(r.tenant) + (r.class_name == 'c')"
        )
        async with (
            replicas(3) as stubs,
            route(stubs, "policy.path=mine.py") as url,
            aiohttp.ClientSession(url, raise_for_status=True) as client,
        ):
            for number, xargs in [
                (0, None),
                (1, {"tenant": "a"}),
                (2, {"slo_class": "c"}),
                (0, {"tenant": []}),
            ]:
                async with client.post("/v1/completions", json={"prompt": "hello", "vllm_xargs": xargs}):
                    assert stubs[number].requests.pop()

    asyncio.run(scenario())
