"""The routers of one model's replicas, as the command runs them behind a real Envoy."""

import asyncio
import json
import resource
from collections import Counter
from contextlib import asynccontextmanager
from itertools import product

import aiohttp
import pytest

from cascade.router.prompt import APIS
from cascade.router.request import SESSION_ID_HEADERS
from support.routed import Stub, replicas, route

API, CHAT = APIS
STREAMS = 2000


@pytest.fixture
def open_files():
    """Enough for this process, which holds both ends of every stream."""
    usual = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(usual[0], 3 * STREAMS), usual[1]))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, usual)


@asynccontextmanager
async def fleet(router, count):
    """Yields the servers, and a client of the router in front of them."""
    async with (
        replicas(count) as stubs,
        route(stubs, f"router={router}") as url,
        aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0)) as client,
    ):
        yield stubs, client


async def server_of(stubs, client, body, path=API, headers=None):
    """Sends a request, and returns the number of the one server that got it."""
    for stub in stubs:
        stub.requests.clear()
    async with client.post(path, json=body, headers=headers, raise_for_status=True) as response:
        await response.read()
    (number,) = (number for number, stub in enumerate(stubs) if stub.requests)
    return number


async def until(ask, expected):
    async with asyncio.timeout(60):
        while await ask() != expected:
            await asyncio.sleep(0.02)


def test_two_thousand_streams_are_in_flight_at_once_and_all_complete(open_files):
    async def begin(client, number):
        response = await client.post(API, json={"prompt": f"{number}", "stream": True})
        return response, await response.content.readline()

    async def run():
        async with fleet("dynamo", 2) as (stubs, client):
            begun = await asyncio.gather(*(begin(client, number) for number in range(STREAMS)))
            outcomes = Counter((response.status, line) for response, line in begun)
            assert outcomes == {(200, b"data: first\n"): STREAMS}
            async with client.get("/v1/models") as readiness:
                assert readiness.status == 200
            for stub in stubs:  # only now may any end
                stub.finish.set()
            assert [await response.content.read() for response, _ in begun] == [b"data: last\n"] * STREAMS

    asyncio.run(run())


def test_llm_d_sends_a_repeated_prefix_to_the_same_server_until_its_queue_and_cache_fill():
    def text(group, question):
        return {"prompt": f"Document {group}. " * 200 + f"Question {question}"}, API

    def token_ids(group, question):
        return {"prompt": [group] * 500 + [question]}, API

    def chat(group, question):
        tools = [{"type": "function", "function": {"name": f"tool{group}", "description": "Helps. " * 200}}]
        return {"tools": tools, "messages": [{"role": "user", "content": [f"{question}?"]}]}, CHAT

    async def run():
        async with fleet("llm_d", 3) as (stubs, client):
            homes = {}
            for question, form, group in product(range(3), (text, token_ids, chat), range(8)):
                server = await server_of(stubs, client, *form(group, question))
                assert server == homes.setdefault((form, group), server)
            assert len(set(homes.values())) > 1

            home = homes[text, 0]
            stubs[home].metrics = f"{Stub.queue_of(4)}\nvllm:kv_cache_usage_perc 0.7"

            async def is_at_home():
                return await server_of(stubs, client, *text(0, 0)) == home

            await until(is_at_home, False)  # 0 + 0.6 + 3 there, and 2 + 2 + 0 elsewhere

    asyncio.run(run())


def test_a_prompt_is_pending_from_its_headers_until_its_first_token():
    async def run():
        async with fleet("prefill_load", 2) as (stubs, client):

            async def servers_of_short_prompts():
                return {await server_of(stubs, client, {"prompt": "hello"}) for _ in range(4)}

            stubs[0].prefilled.clear()
            async with client.post(API, json={"prompt": "x" * 4000, "stream": True}) as response:
                assert await servers_of_short_prompts() == {1}
                stubs[0].prefilled.set()
                assert await response.content.readline() == b"data: first\n"
                await until(servers_of_short_prompts, {0, 1})
                stubs[0].finish.set()
                assert await response.content.read() == b"data: last\n"

    asyncio.run(run())


def test_a_session_keeps_its_server_and_an_adapter_is_found_once_it_is_loaded():
    async def run():
        async with fleet("session", 3) as (stubs, client):
            for header, name in product(SESSION_ID_HEADERS, "abcd"):
                by_header = await server_of(stubs, client, {"prompt": "hello"}, headers={header: name})
                assert by_header == await server_of(stubs, client, {"prompt": "other", "session_id": name})

            async def listed():
                async with client.get("/v1/models") as response:
                    return [model["id"] for model in (await response.json())["data"]]

            stubs[1].adapters.append("tuned")
            await until(listed, ["small", "tuned"])
            tuned = {"model": "tuned", "prompt": "hello"}
            assert {await server_of(stubs, client, tuned) for _ in range(10)} == {1}
            assert json.loads(stubs[1].requests[0][1]) == tuned

    asyncio.run(run())
