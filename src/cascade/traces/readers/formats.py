"""The known formats, as data: which column holds what. Another format is another entry."""

from dataclasses import dataclass

from cascade.config.schema import TimeUnit


@dataclass(frozen=True, kw_only=True)
class Format:
    name: str
    columns: dict[str, str]  # by role; `rows` says how each role is read
    required: tuple[str, ...] = ("time", "input_tokens", "output_tokens")
    time_unit: TimeUnit | None = None  # of a time that is a number; a date-time needs none
    usual_block_tokens: int | None = None  # taken if the id counts allow it
    fixed_block_tokens: int | None = None
    ids_may_cover_output: bool = False


_LENGTHS = {"time": "timestamp", "input_tokens": "input_length", "output_tokens": "output_length"}

# A file has the first whose required columns it has.
FORMATS = (
    Format(
        name="Bailian",
        columns=_LENGTHS | {"session": "chat_id", "parent": "parent_chat_id", "kind": "type"},
        required=(*_LENGTHS, "session"),
        time_unit="s",
        fixed_block_tokens=16,
    ),
    Format(name="Mooncake", columns=_LENGTHS, time_unit="ms", usual_block_tokens=512),
    Format(
        name="Azure",
        columns={"time": "TIMESTAMP", "input_tokens": "ContextTokens", "output_tokens": "GeneratedTokens"},
        time_unit="s",
    ),
    Format(
        name="Vidur",
        columns={
            "time": "arrived_at",
            "input_tokens": "num_prefill_tokens",
            "output_tokens": "num_decode_tokens",
        },
        time_unit="s",
        ids_may_cover_output=True,
    ),
    Format(
        name="BurstGPT",
        columns={
            "time": "Timestamp",
            "input_tokens": "Request tokens",
            "output_tokens": "Response tokens",
            "class": "Log Type",
        },
        time_unit="s",
    ),
)
GENERIC = Format(name="generic", columns={})

# Tried for a role that neither the user nor the format names, as are the formats' own required columns.
USUAL_NAMES = {
    "time": "time arrival arrival_time arrived_at start start_time created created_at ts datetime",
    "input_tokens": "input_tokens input_len prompt_tokens prompt_len prompt_length prefill_tokens tokens_in isl "
    "num_input_tokens num_prompt_tokens usage.input_tokens usage.prompt_tokens",
    "output_tokens": "output_tokens output_len completion_tokens decode_tokens tokens_out osl "
    "num_output_tokens num_completion_tokens usage.output_tokens usage.completion_tokens",
    "class": "class slo_class request_class traffic_class",
    "prefix_ids": "hash_ids block_hash_ids block_hashes prefix_ids",
    "session": "session_id conversation_id",
    "block_tokens": "block_size",
}
