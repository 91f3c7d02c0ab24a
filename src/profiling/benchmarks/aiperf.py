"""AIPerf's summary, profile_export_aiperf.json, and its requests, profile_export.jsonl.

Its inter-token latency leaves out the first token, as our TPOT does.
"""

import math
import re
from typing import Any, NamedTuple

import msgspec

from cascade.config.schema import LoadConfig
from cascade.traces.readers.results import at
from profiling.benchmarks.run import (
    EVEN_GAPS,
    OWN_TIMES,
    Lengths,
    PassedOver,
    Request,
    Run,
    Workload,
    failure_notes,
    from_requests,
    from_totals,
    load_of,
    typed,
)

SUMMARY_ENDING, REQUESTS_ENDING = "_aiperf.json", ".jsonl"  # after one prefix, which the user may choose
_UNIT_S = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "sec": 1.0}
_OLD_KEYS = {
    "type": ("arrival_pattern", "request_rate_mode"),
    "rate": ("request_rate",),
    "smoothness": ("arrival_smoothness",),
}
_NOT_PLAIN = re.compile("ramp|series|adaptive|user_centric|fixed_schedule|prefill_concurrency")  # of a load


class _Metric(msgspec.Struct):
    unit: str = "ms"
    value: float = math.nan  # of a request
    avg: float = 0.0  # of a summary
    std: float = 0.0

    def in_seconds(self, number: float) -> float:
        if self.unit not in _UNIT_S:
            raise PassedOver(f"it has a time in {self.unit!r}, an unknown unit")
        return number * _UNIT_S[self.unit]


class _Metrics(msgspec.Struct):
    input_sequence_length: _Metric = msgspec.field(default_factory=_Metric)
    output_sequence_length: _Metric = msgspec.field(default_factory=_Metric)  # reasoning tokens included
    time_to_first_token: _Metric = msgspec.field(default_factory=_Metric)
    inter_token_latency: _Metric = msgspec.field(default_factory=_Metric)
    request_count: _Metric = msgspec.field(default_factory=_Metric)  # those that succeeded
    error_request_count: _Metric = msgspec.field(default_factory=_Metric)


class _Metadata(msgspec.Struct):
    request_start_ns: int | float
    request_end_ns: int | float
    benchmark_phase: str = "profiling"
    was_cancelled: bool = False
    conversation_id: str | None = None  # of the data set's entry, which a long run sends many times
    x_correlation_id: str | None = None  # of one pass through that entry
    turn_index: int | None = None


class _Record(msgspec.Struct):
    metadata: _Metadata
    metrics: _Metrics
    error: Any = None

    @property
    def succeeded(self) -> bool:
        return (
            not (self.error or self.metadata.was_cancelled) and self.metrics.output_sequence_length.value > 0
        )


class _Phase(msgspec.Struct):
    """A load, in the words of the present releases."""

    type: str | None = None
    concurrency: int | None = None
    rate: float | None = None
    smoothness: float | None = None


class _Settings(NamedTuple):
    model: str | None
    load: LoadConfig | None  # None where only the send times can describe it
    workload: Workload
    repeats_prompts: bool


def read_summary(name: str, summary: dict[str, Any], workload: Workload) -> Run:
    metrics, settings = typed(summary, _Metrics), _settings(summary, workload)
    if settings.load is None:
        raise PassedOver(
            f"its load is no plain rate or concurrency, so it needs the {REQUESTS_ENDING} beside it"
        )
    requests = round(metrics.request_count.avg)
    inputs, outputs = (
        Lengths(each.avg, each.std)
        for each in (metrics.input_sequence_length, metrics.output_sequence_length)
    )
    ttft_s, tpot_s = (
        each.in_seconds(each.avg) for each in (metrics.time_to_first_token, metrics.inter_token_latency)
    )
    point = from_totals(name, requests, (inputs, outputs), settings.load, (ttft_s, tpot_s), settings.workload)
    notes = [
        *failure_notes(round(metrics.error_request_count.avg), requests),
        f"with no {REQUESTS_ENDING} beside it, lengths are drawn to its mean and deviation, and no prompt repeats",
    ]
    return Run(point, settings.model, notes)


def read_requests(name: str, rows: list[dict[str, Any]], summary: dict[str, Any], workload: Workload) -> Run:
    """`summary` is empty where there is none."""
    records, settings = typed(rows, list[_Record]), _settings(summary, workload)
    measured = [each for each in records if each.metadata.benchmark_phase.lower() != "warmup"]
    succeeded = [each for each in measured if each.succeeded]
    # A later turn waits for its own session, and then thinks, which `load.concurrency` would not do.
    has_turns = any(each.metadata.turn_index for each in succeeded)
    load = OWN_TIMES if has_turns else settings.load or OWN_TIMES
    zero_ns = records[0].metadata.request_start_ns
    requests = [_request(each, zero_ns, settings.repeats_prompts) for each in succeeded]
    notes = failure_notes(len(measured) - len(succeeded), len(succeeded))
    if len(measured) < len(records):
        notes.append("the warm-up is left out")
    return Run(from_requests(name, requests, load, settings.workload), settings.model, notes)


def _request(record: _Record, zero_ns: float, repeats_prompts: bool) -> Request:
    metadata, metrics = record.metadata, record.metrics
    inputs, outputs = metrics.input_sequence_length.value, metrics.output_sequence_length.value
    ttft_s, tpot_s = (
        each.in_seconds(each.value) for each in (metrics.time_to_first_token, metrics.inter_token_latency)
    )
    sent_s, end_s = ((each - zero_ns) / 1e9 for each in (metadata.request_start_ns, metadata.request_end_ns))
    conversation = (repeats_prompts and metadata.conversation_id) or metadata.x_correlation_id
    return Request(sent_s, inputs, outputs, ttft_s, tpot_s, end_s, conversation)


def _settings(summary: dict[str, Any], workload: Workload) -> _Settings:
    """Older releases have `loadgen` and `input`, where the present ones have `phases` and `datasets`."""
    config = summary.get("input_config")
    prefixes = at(config, "datasets.0.prefix_prompts", "input.prompt.prefix_prompt")
    if system_tokens := at(prefixes, "shared_system_length", "shared_system_prompt_length"):
        workload = workload.with_prefixes(typed(system_tokens, int))
    elif groups := at(prefixes, "pool_size"):
        workload = workload.with_prefixes(typed(at(prefixes, "length") or 0, int), typed(groups, int))
    model = at(config, "models.items.0.name", "endpoint.model_names.0")
    # A marker at a prompt's start makes each pass through the data set differ.
    marker = at(config, "datasets.0.prompts.cache_bust.target", "datasets.0.cache_bust.target")
    return _Settings(model and str(model), _load(config), workload, not str(marker).endswith("_prefix"))


def _load(config: Any) -> LoadConfig | None:
    if loadgen := at(config, "loadgen"):
        renamed = {key: at(loadgen, *old_keys) for key, old_keys in _OLD_KEYS.items()}
        phases = [typed(loadgen, dict[str, Any]) | renamed]
    else:
        phases = typed(at(config, "phases") or [], list[dict[str, Any]])
        phases = [
            each for each in phases if not each.get("exclude_from_results") and each.get("name") != "warmup"
        ]
    if len(phases) != 1 or at(config, "input.fixed_schedule"):
        return None
    phase = typed(phases[0], _Phase)
    options = [str(phase.type), *(key for key, value in phases[0].items() if value and "warmup" not in key)]
    if any(map(_NOT_PLAIN.search, options)) or not (phase.concurrency or phase.rate):
        return None
    return load_of(phase.concurrency, phase.rate, EVEN_GAPS if phase.type == "constant" else phase.smoothness)
