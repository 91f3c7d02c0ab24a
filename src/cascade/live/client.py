"""Streamed completions, timed on the monotonic clock."""

import math
import os
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

import aiohttp
import msgspec
from aiohttp.http import HttpProcessingError

from cascade.config.schema import Positive, Section
from cascade.errors import InputError

# Not OPENAI_API_KEY, which would hand one service's key to whatever server is being measured.
API_KEY_VARIABLE = "CASCADE_API_KEY"
FAILURES = (aiohttp.ClientError, HttpProcessingError, TimeoutError, ValueError)
# With `return_token_ids`, vLLM repeats the whole prompt in the first line of its reply.
_LINE_BYTES = 2**24


class Endpoint(Section, frozen=True):
    url: str
    model: str | None = None
    vllm_fields: bool = True
    timeout_s: Positive = 3600.0


@dataclass
class Reply:
    """What came back for one request. Its times are on the monotonic clock."""

    sent_s: float
    first_token_s: float = math.nan
    last_token_s: float = math.nan
    output_tokens: int = 0
    input_tokens: int | None = None  # not every server says
    cached_tokens: int | None = None
    text: str = ""
    token_ids: list[int] = field(default_factory=list)  # if they were asked for, and the server gave them
    headers: Mapping[str, str] = field(default_factory=dict)
    error: str | None = None


class _Choice(msgspec.Struct):
    text: str | None = None
    token_ids: list[int] | None = None
    finish_reason: str | None = None


class _Details(msgspec.Struct):
    cached_tokens: int | None = None


class _Usage(msgspec.Struct):
    completion_tokens: int
    prompt_tokens: int | None = None
    prompt_tokens_details: _Details | None = None


class _Event(msgspec.Struct):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None


@dataclass(frozen=True)
class Client:
    session: aiohttp.ClientSession
    api: str
    model: str
    vllm_fields: bool

    async def complete(
        self,
        prompt: list[int] | msgspec.Raw,
        output_tokens: int,
        xargs: Mapping[str, object],
        *,
        session_id: str | None = None,
        with_token_ids: bool = False,
    ) -> Reply:
        """Ask for this many tokens. Without `vllm_fields`, `xargs` is not sent and the reply may end early."""
        fields: dict[str, object] = {"prompt": prompt, "max_tokens": output_tokens}
        if self.vllm_fields:
            fields |= {"ignore_eos": True, "vllm_xargs": dict(xargs)}
            fields |= {"return_token_ids": True} if with_token_ids else {}
        return await self.send(fields, {"x-session-id": session_id} if session_id else {})

    async def send(self, fields: Mapping[str, object], headers: Mapping[str, str]) -> Reply:
        """Stream one greedy completion. A failure is not raised, but put in the reply's `error`."""
        body = {
            "model": self.model,
            "temperature": 0,
            "stream": True,
            "stream_options": {"include_usage": True},
            **fields,
        }
        data = aiohttp.BytesPayload(msgspec.json.encode(body), content_type="application/json")
        reply = Reply(time.monotonic())
        try:
            async with self.session.post(f"{self.api}/completions", data=data, headers=headers) as response:
                reply.headers = response.headers
                if not response.ok:
                    raise ValueError(f"HTTP {response.status}: {await response.text()}")
                await _read_stream(response, reply)
        except FAILURES as error:
            reply.error = describe(error)
        return reply


@asynccontextmanager
async def connect(endpoint: Endpoint) -> AsyncIterator[Client]:
    """Yield a client of the server, or raise InputError if none answers."""
    api = endpoint.url.rstrip("/").removesuffix("/v1") + "/v1"
    async with aiohttp.ClientSession(
        # No cap, or the client would queue requests itself. No reuse, which can meet a closing connection.
        connector=aiohttp.TCPConnector(limit=0, force_close=True),
        timeout=aiohttp.ClientTimeout(total=endpoint.timeout_s),
        headers=authorization(),
        read_bufsize=_LINE_BYTES,
    ) as session:
        yield Client(session, api, await _model_name(session, api, endpoint.model), endpoint.vllm_fields)


def authorization() -> dict[str, str]:
    key = os.environ.get(API_KEY_VARIABLE)
    return {"Authorization": f"Bearer {key}"} if key else {}


async def _model_name(session: aiohttp.ClientSession, api: str, wanted: str | None) -> str:
    """Return `wanted`, or else the first model listed. It asks either way, to fail early if no server is there."""
    try:
        async with session.get(f"{api}/models", raise_for_status=wanted is None) as response:
            return wanted or str((await response.json())["data"][0]["id"])
    except (*FAILURES, LookupError, TypeError) as error:
        raise InputError(f"no OpenAI-compatible server answers at {api}: {describe(error)}") from error


async def _read_stream(response: aiohttp.ClientResponse, reply: Reply) -> None:
    finished = False
    async for line in response.content:
        now_s = time.monotonic()
        name, _, data = line.partition(b":")
        if name != b"data" or data.strip() == b"[DONE]":
            continue
        event = msgspec.json.decode(data, type=_Event)
        if event.error is not None:
            raise ValueError(f"the server reported {event.error}")
        for choice in event.choices or ():
            if math.isnan(reply.first_token_s):
                reply.first_token_s = now_s
            reply.last_token_s = now_s
            reply.output_tokens += 1  # until the usage says better
            reply.text += choice.text or ""
            reply.token_ids += choice.token_ids or ()
            if choice.finish_reason in ("abort", "error"):
                raise ValueError(f"the server ended the request with {choice.finish_reason!r}")
            finished |= choice.finish_reason is not None
        if event.usage:
            reply.input_tokens, reply.output_tokens = event.usage.prompt_tokens, event.usage.completion_tokens
            reply.cached_tokens = (event.usage.prompt_tokens_details or _Details()).cached_tokens
    if not finished:
        raise ValueError("the stream ended before the completion did")


def describe(error: Exception) -> str:
    if isinstance(error, aiohttp.InvalidURL | aiohttp.NonHttpUrlClientError):
        return "the URL must look like http://HOST:PORT"
    return "timed out" if isinstance(error, TimeoutError) else (str(error) or type(error).__name__)[:300]
