"""The known formats, as data: which column holds what. Another format is another entry."""

from dataclasses import dataclass

from cascade.config.schema import TimeUnit


@dataclass(frozen=True, kw_only=True)
class Format:
    name: str
    columns: dict[str, str]  # by role; `rows` says how each role is read
    required: tuple[str, ...] = ("time", "input_tokens", "output_tokens")
    told_by: tuple[str, ...] = ()  # further roles whose columns it has, though their cells may be empty
    marks: tuple[str, ...] = ()  # further columns that it has, which are not read
    implied: tuple[str, ...] = ()  # counts that follow from those that are read, and so get no note
    time_unit: TimeUnit | None = None  # of a time that is a number; a date-time needs none
    may_be_seconds: bool = False  # other tools write seconds under its names
    usual_block_tokens: int | None = None  # taken if the id counts allow it
    fixed_block_tokens: int | None = None
    ids_may_cover_output: bool = False
    input_omits_prefix: bool = False
    whole_prompts: bool = False  # its input includes the history, and any cached tokens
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
    Format(name="Mooncake", columns=_LENGTHS, time_unit="ms", may_be_seconds=True, usual_block_tokens=512),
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
        implied=("Total tokens",),
        time_unit="s",
    ),
)

_ROUNDS = ("input_tokens", "output_tokens", "session", "round", "prefix_tokens")
TRACELAB = Format(
    name="TraceLab",
    columns={
        "time": "timing_events",  # `turns` takes this time and the next from the list of that name
        "end": "timing_events (reply)",
        "input_tokens": "input_tokens_total",
        "output_tokens": "output_tokens",
        "session": "session_id",
        "round": "round_index",
        "prefix_tokens": "prefix_tokens",
    },
    required=_ROUNDS,
    told_by=("time", "end"),
    implied=("newly_append_tokens",),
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

_COUNTS = ("input_tokens", "output_tokens")  # with no time required, it is found by its usual names
LLMSERVINGSIM = Format(
    name="LLMServingSim",
    columns={
        "input_tokens": "input_toks",
        "output_tokens": "output_toks",
        "prefix_ids": "input_tok_ids",
        "reply_ids": "output_tok_ids",
        "delay": "tool_duration_ns",
    },
    required=_COUNTS,
    usual_block_tokens=1,
    ids_may_cover_output=True,
    whole_prompts=True,
    delays_follow=True,
)
AIPERF_EXPORT = Format(
    name="AIPerf export",
    columns={
        "time": "metadata.request_start_ns",
        "input_tokens": "metrics.input_sequence_length.value",
        "output_tokens": "metrics.output_sequence_length.value",  # reasoning tokens included
        "session": "metadata.x_correlation_id",
        "warmup": "metadata.benchmark_phase",
        "cancelled": "metadata.was_cancelled",
    },
    required=("time",),
    told_by=_COUNTS,  # a request that failed has none
    implied=("metrics.output_token_count.value", "metrics.reasoning_token_count.value"),
    whole_prompts=True,
)
OPENTELEMETRY = Format(
    name="OpenTelemetry",
    columns={
        "input_tokens": "gen_ai.usage.input_tokens",
        "output_tokens": "gen_ai.usage.output_tokens",
        "session": "gen_ai.conversation.id",
    },
    required=_COUNTS,
    whole_prompts=True,
)
# These are tried last, and their names mean nothing in any other file.
TOOL_FORMATS = (
    Format(
        name="BLIS",
        columns={
            "input_tokens": "input_tokens",
            "output_tokens": "output_tokens",
            "prefix_group": "prefix_group",
            "prefix_length": "prefix_length",
            "server_tokens": "server_input_tokens",
            "reset": "input_tokens_reset",  # the whole prompt, where a session's history starts afresh
        },
        required=_COUNTS,
        told_by=("prefix_group", "prefix_length"),
    ),
    LLMSERVINGSIM,
    Format(
        name="LLMServingSim output",
        columns={"time": "arrival", "input_tokens": "input", "output_tokens": "output"},
        marks=("end_time", "queuing_delay"),
        time_unit="ns",
    ),
    AIPERF_EXPORT,
    OPENTELEMETRY,
)
# These are told by how a file is laid out, not by its columns.
VLLM_BENCH = Format(
    name="vllm bench serve",
    columns={"input_tokens": "input_lens", "output_tokens": "output_lens"},
    required=_COUNTS,
)
GUIDELLM = Format(
    name="GuideLLM",
    columns={"input_tokens": "prompt_tokens", "output_tokens": "output_tokens"},
    required=_COUNTS,
    implied=("total_tokens",),
)
RAGPULSE = Format(name="RAGPulse", columns=_LENGTHS, time_unit="s", whole_prompts=True)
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
# The counts of cached tokens, which lie beside the input's column, or at the top.
CACHE_NAMES = {
    "cache_read": "cache_read_input_tokens cache_read_tokens",
    "cache_write": "cache_creation_input_tokens cache_write_input_tokens cache_creation_tokens cache_write_tokens",
    "cached": "cached_tokens prompt_tokens_details.cached_tokens input_tokens_details.cached_tokens "
    "cached_input_tokens cached_prompt_tokens num_cached_tokens prompt_cache_hit_tokens",
}
DELAY_UNITS: dict[str, TimeUnit] = {"delay": "ms", "think_time": "s"}  # as AIPerf and Weka have them
# These tie a request to others than the turn before it. None is read.
LINK_NAMES = ("wait_for", "forks", "spawns", "branches", "parent_session_id")
