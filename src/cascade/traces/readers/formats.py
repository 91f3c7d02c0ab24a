"""The known formats, as data: which column holds what. Another format is another entry."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache


@dataclass(frozen=True, kw_only=True)
class Format:
    name: str
    time: str
    time_unit: str  # of a time that is a number; a date-time needs none
    input_tokens: str
    output_tokens: str
    marker: str | None = None  # a column that tells this format from a later one with the same lengths
    ids: str | None = None
    usual_block_tokens: int | None = None  # taken if the id counts allow it
    fixed_block_tokens: int | None = None
    block_tokens: str | None = None
    ids_may_cover_output: bool = False
    chat: str | None = None  # rows with the same chat, or linked by parent_chat, are one conversation
    parent_chat: str | None = None
    kind: str | None = None  # "synthetic" in rows of the stand-in

    @property
    def required(self) -> tuple[str, str, str]:
        return self.time, self.input_tokens, self.output_tokens


FORMATS = (
    Format(
        name="Bailian",
        time="timestamp",
        time_unit="seconds",
        input_tokens="input_length",
        output_tokens="output_length",
        marker="chat_id",
        ids="hash_ids",
        fixed_block_tokens=16,
        chat="chat_id",
        parent_chat="parent_chat_id",
        kind="type",
    ),
    Format(
        name="Mooncake",
        time="timestamp",
        time_unit="milliseconds",
        input_tokens="input_length",
        output_tokens="output_length",
        ids="hash_ids",
        usual_block_tokens=512,
        chat="session_id",
    ),
    Format(
        name="Azure",
        time="TIMESTAMP",
        time_unit="seconds",
        input_tokens="ContextTokens",
        output_tokens="GeneratedTokens",
    ),
    Format(
        name="Vidur",
        time="arrived_at",
        time_unit="seconds",
        input_tokens="num_prefill_tokens",
        output_tokens="num_decode_tokens",
        ids="block_hash_ids",
        block_tokens="block_size",
        ids_may_cover_output=True,
        chat="session_id",
    ),
)
KNOWN_COLUMNS = "; ".join(f"{form.name}: {', '.join(form.required)}" for form in FORMATS)


@lru_cache(maxsize=1024)
def column_key(column: str) -> str:
    """A column's name without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", column).lower()


def detect(keys: Collection[str]) -> Format | None:
    """The format with most of its required columns among `keys`. One may lack, to be reported by name."""

    def found(form: Format) -> int:
        return sum(column_key(column) in keys for column in form.required)

    candidates = [form for form in FORMATS if form.marker is None or column_key(form.marker) in keys]
    best = max(candidates, key=found)
    return best if found(best) >= 2 else None
