"""From the events of a streamed completion to the count and the times of its tokens.

An empty chunk may be a token, such as part of a character, or may only open or close the stream. The server's
ids or running counts tell which. Without them, only a chunk with text is known to hold a token.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

import msgspec

_Tokens = Annotated[int, msgspec.Meta(ge=0, le=10**9)]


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
    is_counted: bool = False  # the server gave `output_tokens`, as a count or as ids
    hit_client_limit: bool = False  # `error` is this machine's, and the request never left it


class _Choice(msgspec.Struct):
    text: str | None = None
    token_ids: list[int] | None = None
    finish_reason: str | None = None


class _Details(msgspec.Struct):
    cached_tokens: _Tokens | None = None


class _Usage(msgspec.Struct):
    completion_tokens: _Tokens | None = None
    prompt_tokens: _Tokens | None = None
    prompt_tokens_details: _Details | None = None


class _Event(msgspec.Struct):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None


class Stream:
    """Fills in a reply as its lines come. Both methods raise ValueError if the request has failed."""

    def __init__(self, reply: Reply) -> None:
        self._reply = reply
        self._finish_reason: str | None = None
        self._first_chunk_s = self._last_chunk_s = math.nan
        self._total: int | None = None  # the server's latest count
        self._running: int | None = 0  # that count, if the last chunk came with it

    def read(self, line: bytes, now_s: float) -> None:
        name, _, data = line.partition(b":")
        if name != b"data" or data.strip() in (b"", b"[DONE]"):
            return
        event = msgspec.json.decode(data, type=_Event)
        if event.error is not None:
            raise ValueError(f"the server reported {event.error}")
        count = event.usage.completion_tokens if event.usage else None
        for choice in event.choices or ():
            self._read_chunk(choice, count, now_s)
        if event.usage:
            self._total, self._reply.input_tokens = count, event.usage.prompt_tokens
            self._reply.cached_tokens = (event.usage.prompt_tokens_details or _Details()).cached_tokens

    def _read_chunk(self, choice: _Choice, count: int | None, now_s: float) -> None:
        if choice.finish_reason in ("abort", "error"):
            raise ValueError(f"the server ended the request with {choice.finish_reason!r}")
        self._finish_reason = choice.finish_reason or self._finish_reason
        reply = self._reply
        # A count says what this chunk holds only if it follows one that covered all the chunks before.
        added = count - self._running if count is not None and self._running == reply.output_tokens else 0
        self._running = count
        if tokens := len(choice.token_ids or ()) or max(added, bool(choice.text)):
            reply.first_token_s = reply.first_token_s if reply.output_tokens else now_s
            reply.last_token_s = now_s
            reply.output_tokens += tokens
        reply.text += choice.text or ""
        reply.token_ids += choice.token_ids or ()
        self._first_chunk_s, self._last_chunk_s = min(now_s, self._first_chunk_s), now_s

    def end(self, max_tokens: object) -> None:
        reply = self._reply
        if self._finish_reason is None:
            raise ValueError("the stream ended before the completion did")
        if not reply.output_tokens:  # no chunk showed a token, so any tokens were in the empty ones
            reply.first_token_s, reply.last_token_s = self._first_chunk_s, self._last_chunk_s
        reply.is_counted = bool(self._total or reply.token_ids)
        if self._total:
            reply.output_tokens = self._total
        elif (
            not reply.is_counted
            and reply.text
            and self._finish_reason == "length"
            and isinstance(max_tokens, int)
        ):
            reply.output_tokens = max_tokens  # a chunk may hold several, and the server says it reached these
