"""Generated requests of set lengths, as GPU benchmarks send them."""

import math
from collections.abc import Iterable

import msgspec
import numpy as np

from cascade.config.schema import TraceConfig
from cascade.errors import InputError
from cascade.traces import limits
from cascade.traces.seeds import Stream
from cascade.traces.trace import DEFAULT_CLASS, Trace
from cascade.traces.tree import BLOCK_TOKENS, NO_NODE, compact_tree

SYNTHETIC = "synthetic"
_OWN_KEYS = ("input_tokens", "output_tokens", "length_range", "shared_prefix_tokens", "prefix_groups")
_FILE_KEYS = (
    "path",
    "columns",
    "block_tokens",
    "time_unit",
    "time_format",
    "decimal_mark",
    "history",
    "cached_tokens",
)
_DEFAULTS = TraceConfig("", None, None, "table", 1.0)


def check_keys(config: TraceConfig) -> None:
    """Raise an InputError for a key that only `trace=synthetic` reads, or for one that it ignores."""
    if not config.sessions and (config.history or config.columns.delay or config.columns.tenant):
        raise InputError(
            "trace.history, trace.columns.delay and trace.columns.tenant need trace.sessions=true"
        )
    if config.name != SYNTHETIC:
        if key := _first_set(config, _OWN_KEYS):
            raise InputError(f"trace.{key} needs trace=synthetic")
    elif key := _first_set(config, (*_FILE_KEYS, "heavy_recipe", "fraction")):
        raise InputError(
            f"trace.{key} does not apply to trace=synthetic, which generates trace.requests requests"
        )


def synthetic_trace(config: TraceConfig, seed: int) -> Trace:
    """Generate requests that are all due at time 0. The prefix groups have equal shares, in random order."""
    requests = _required("requests", config.requests, limits.MAX_ROWS)
    input_range = _length_range("input_tokens", config.input_tokens, config.length_range)
    output_range = _length_range("output_tokens", config.output_tokens, config.length_range)
    _check_prefix(config, shortest_prompt=input_range[0])

    # A stream each, so that a change to one key leaves the other draws as they were.
    streams = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(Stream.SYNTHETIC,))).spawn(3)
    input_tokens = streams[0].integers(*input_range, requests, endpoint=True)
    output_tokens = streams[1].integers(*output_range, requests, endpoint=True)
    groups = min(config.prefix_groups, requests)
    group = streams[2].permutation(requests) % groups

    prefix_blocks = config.shared_prefix_tokens // BLOCK_TOKENS
    lengths = "fixed" if config.length_range == 1 else "uniformly drawn"
    return Trace(
        name=SYNTHETIC,
        arrival_s=np.zeros(requests),
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        class_id=np.zeros(requests, np.int32),
        conversation=np.arange(requests),
        tree=compact_tree(  # a node for each group's prefix, and below it one for the rest of each prompt
            parent=np.append(np.full(groups, NO_NODE), group),
            blocks=np.append(np.full(groups, prefix_blocks), input_tokens // BLOCK_TOKENS - prefix_blocks),
            leaf=groups + np.arange(requests),
        ),
        classes=(DEFAULT_CLASS,),
        synthetic=True,
        checksums={},
        description=f"a synthetic workload with {lengths} lengths"
        + (" and shared prefixes" if prefix_blocks else ""),
    )


def _first_set(config: TraceConfig, keys: Iterable[str]) -> str | None:
    given, defaults = map(msgspec.structs.asdict, (config, _DEFAULTS))
    return next((key for key in keys if given[key] != defaults[key]), None)


def _required(key: str, value: int | None, limit: int) -> int:
    if value is None:
        raise InputError(f"trace=synthetic needs trace.{key}")
    if value > limit:
        raise InputError(f"trace.{key}={value} is over the limit of {limit:,}")
    return value


def _length_range(key: str, tokens: int | None, ratio: float) -> tuple[int, int]:
    longest = _required(key, tokens, limits.MAX_TOKENS)
    return max(math.ceil(round(ratio * longest, 6)), 1), longest  # 0.07 × 100 is a little over 7


def _check_prefix(config: TraceConfig, shortest_prompt: int) -> None:
    if config.shared_prefix_tokens > shortest_prompt:
        raise InputError(
            f"trace.shared_prefix_tokens={config.shared_prefix_tokens} is part of each prompt, but "
            f"trace.input_tokens and trace.length_range allow prompts of {shortest_prompt} tokens"
        )
    if config.prefix_groups > 1 and not config.shared_prefix_tokens:
        raise InputError("trace.prefix_groups needs trace.shared_prefix_tokens")
