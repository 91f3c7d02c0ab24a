"""Streamed completions, timed on the monotonic clock."""

import errno
import os
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass

import aiohttp
import msgspec
from aiohttp.http import HttpProcessingError
from aiohttp.http_exceptions import LineTooLong

from cascade.config.schema import Positive, Section
from cascade.errors import InputError
from cascade.live.stream import Reply as Reply
from cascade.live.stream import Stream

# Not OPENAI_API_KEY, which would hand one service's key to whatever server is being measured.
API_KEY_VARIABLE = "CASCADE_API_KEY"
FAILURES = (aiohttp.ClientError, HttpProcessingError, TimeoutError, ValueError, RecursionError)
_LINE_BYTES = 2**19
# This machine is out of open files, ports or memory.
_CLIENT_LIMITS = (errno.EMFILE, errno.ENFILE, errno.EADDRNOTAVAIL, errno.ENOBUFS, errno.ENOMEM)


class Endpoint(Section, frozen=True):
    url: str
    model: str | None = None
    vllm_fields: bool = True
    timeout_s: Positive = 3600.0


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
        reply = await self.send(fields, {"x-session-id": session_id} if session_id else {})
        if not reply.error and not reply.output_tokens:
            reply.error = "the reply held no tokens"
        return reply

    async def send(self, fields: Mapping[str, object], headers: Mapping[str, str]) -> Reply:
        """Stream one greedy completion. A failure is not raised, but put in the reply's `error`."""
        # Counts tell a token with no text from an empty chunk. Ids would too, but they bring the prompt's along.
        counts = {"continuous_usage_stats": True} if self.vllm_fields else {}
        body = {
            "model": self.model,
            "temperature": 0,
            "stream": True,
            "stream_options": {"include_usage": True, **counts},
            **fields,
        }
        data = aiohttp.BytesPayload(content := msgspec.json.encode(body), content_type="application/json")
        # aiohttp takes a line of twice its buffer. With the ids, the first line repeats the whole prompt.
        buffer_bytes = _LINE_BYTES // 2 + (len(content) if fields.get("return_token_ids") else 0)
        stream = Stream(reply := Reply(time.monotonic()))
        try:
            async with self.session.post(
                f"{self.api}/completions", data=data, headers=headers, read_bufsize=buffer_bytes
            ) as response:
                reply.headers = response.headers
                if not response.ok:
                    raise ValueError(f"HTTP {response.status}: {await response.text(errors='replace')}")
                async for line in response.content:
                    stream.read(line, time.monotonic())
            stream.end(fields.get("max_tokens"))
        except FAILURES as error:
            reply.error = describe(error)
            reply.hit_client_limit = (
                isinstance(error, aiohttp.ClientConnectorError) and error.errno in _CLIENT_LIMITS
            )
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


def describe(error: Exception) -> str:
    if isinstance(error, aiohttp.InvalidURL | aiohttp.NonHttpUrlClientError):
        return "the URL must look like http://HOST:PORT"
    if isinstance(error, LineTooLong):
        return f"a line of the reply is over {_LINE_BYTES // 1024} KB"
    return "timed out" if isinstance(error, TimeoutError) else (str(error) or type(error).__name__)[:300]
