"""The known formats, as data: which column holds what. Another format is another entry."""

from dataclasses import dataclass

from cascade.config.schema import TimeUnit


@dataclass(frozen=True, kw_only=True)
class Format:
    name: str
    columns: dict[str, str]  # by role; `rows` says how each role is read
    required: tuple[str, ...] = ("time", "input_tokens", "output_tokens")
    told_by: tuple[str, ...] = ()  # further roles whose columns it has, though their cells may be empty
    time_unit: TimeUnit | None = None  # of a time that is a number; a date-time needs none
    usual_block_tokens: int | None = None  # taken if the id counts allow it
    fixed_block_tokens: int | None = None
    ids_may_cover_output: bool = False
    input_omits_prefix: bool = False
    times_are_starts: bool = False  # every row has the time of its session's start
    delays_follow: bool = False  # a row's delay comes after its reply, not before its request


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

_ROUNDS = ("input_tokens", "output_tokens", "session", "round", "prefix_tokens")
TRACELAB = Format(
    name="TraceLab",
    columns={
        "time": "timing_events",  # `nested` takes this time and the next from the list of that name
        "end": "timing_events (reply)",
        "input_tokens": "input_tokens_total",
        "output_tokens": "output_tokens",
        "session": "session_id",
        "round": "round_index",
        "prefix_tokens": "prefix_tokens",
    },
    required=_ROUNDS,
    told_by=("time", "end"),
)
# Where sessions are read, these are tried first.
SESSION_FORMATS = (
    TRACELAB,
    Format(
        name="TraceLab replay",
        columns={
            "time": "arrival_time",
            "input_tokens": "input_len",
            "output_tokens": "output_len",
            "session": "session_id",
            "round": "round_idx",
            "prefix_tokens": "prefix_len",
            "delay": "tool_wait_after_ms",
        },
        required=_ROUNDS,
        time_unit="ms",
        input_omits_prefix=True,
        times_are_starts=True,
        delays_follow=True,
    ),
    Format(
        name="AIPerf",
        columns=_LENGTHS | {"session": "session_id", "delay": "delay"},
        required=("input_tokens", "output_tokens"),
        told_by=("session", "delay"),
        time_unit="ms",
        usual_block_tokens=512,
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
# Likewise, where sessions are read.
SESSION_NAMES = {"delay": "delay think_time think", "tenant": "tenant tenant_id", "id_scope": "hash_id_scope"}
DELAY_UNITS: dict[str, TimeUnit] = {"delay": "ms", "think_time": "s"}  # as AIPerf and Weka have them
# These tie a request to others than the turn before it. None is read.
LINK_NAMES = ("wait_for", "forks", "spawns", "branches", "parent_session_id")
