"""The fields of a session that are read."""

from collections.abc import Iterator
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Raw, Struct

from cascade.traces import limits

Seconds = Annotated[float, Meta(ge=-(10**10), le=10**10)]
Tokens = Annotated[int, Meta(ge=0, le=limits.MAX_TOKENS)]
NO_IDS = Raw(b"[]")


class Entry(Struct):
    """A request, or the marker of a sub-agent."""

    t: Annotated[float, Meta(ge=0, le=10**10)]
    type: Literal["n", "s", "subagent"] = "n"
    # Of a request.
    model: str | None = None
    input_tokens: Tokens | None = msgspec.field(default=None, name="in")
    output_tokens: Tokens | None = msgspec.field(default=None, name="out")
    hash_ids: Raw = NO_IDS  # as text, which is several times quicker to compare than to parse
    api_time: Seconds | None = None
    think_time: Seconds | None = None
    # Of a marker.
    status: str | None = None
    duration_ms: Annotated[float, Meta(ge=0, le=10**13)] | None = None
    requests: "list[Entry] | None" = None

    @property
    def is_marker(self) -> bool:
        return self.type == "subagent"


class Session(Struct):
    requests: list[Entry]
    id: str | int | None = None
    models: list[str] | None = None
    block_size: Annotated[int, Meta(ge=1, le=limits.MAX_TOKENS)] | None = None
    hash_id_scope: str | None = None


def walk(entries: list[Entry], depth: int = 0) -> Iterator[Entry]:
    """Yield each entry, and after a marker those inside it."""
    if depth > limits.MAX_AGENT_DEPTH:
        raise ValueError(f"sub-agents are nested over {limits.MAX_AGENT_DEPTH} deep")
    for entry in entries:
        yield entry
        if entry.requests:
            yield from walk(entry.requests, depth + 1)
