"""The result of `vllm bench serve --save-result`, with or without `--save-detailed`."""

import math
from typing import Any

import msgspec

from cascade.config.schema import LoadConfig
from profiling.benchmarks.run import (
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
    seconds,
    typed,
)
from profiling.calibration.point import Point

# `--metadata` and `vllm bench sweep` add the server's flags to a result.
_SERVER_FLAGS = {
    "tensor_parallel_size": "model.tensor_parallel",
    "max_num_batched_tokens": "engine.token_budget",
    "max_num_seqs": "engine.max_seqs",
}


class _Result(msgspec.Struct):
    completed: int
    total_input_tokens: int
    total_output_tokens: int
    request_rate: float  # "inf" where none was set
    burstiness: float = 1.0
    max_concurrency: int | None = None
    ramp_up_strategy: str | None = None
    model_id: str | None = None
    num_prompts: int = 0
    mean_ttft_ms: float | None = None
    mean_tpot_ms: float | None = None
    random_prefix_len: int | None = None
    spec_decode_acceptance_rate: float | None = None
    # With --save-detailed. Times are in seconds, and a failed request has no output tokens.
    input_lens: list[int] = []
    output_lens: list[int] = []
    ttfts: list[float] = []
    itls: list[list[float]] = []  # between chunks, which may hold several tokens
    start_times: list[float] = []  # older releases leave them out


def read(name: str, record: dict[str, Any], workload: Workload) -> Run:
    result = typed(record, _Result)
    workload = workload.with_prefixes(result.random_prefix_len)
    load = load_of(result.max_concurrency, result.request_rate, result.burstiness)
    notes = failure_notes(max(result.num_prompts - result.completed, 0), result.completed)
    if result.start_times:
        point = from_requests(
            name, _requests(result), OWN_TIMES if result.ramp_up_strategy else load, workload
        )
    elif result.ramp_up_strategy:
        raise PassedOver("its rate ramps up, and it has no send times; run it with --save-detailed")
    elif result.input_lens:
        point = _at_stated_load(name, result, load, workload)
    else:
        totals = (result.total_input_tokens, result.total_output_tokens)
        inputs, outputs = (Lengths(total / max(result.completed, 1)) for total in totals)
        means_s = (seconds(result.mean_ttft_ms), seconds(result.mean_tpot_ms))
        point = from_totals(name, result.completed, (inputs, outputs), load, means_s, workload)
        notes.append(
            f"only mean lengths were saved, so lengths are drawn with trace.length_range={workload.length_range:g}; "
            "--save-detailed saves each request"
        )
    if result.spec_decode_acceptance_rate is not None:
        notes.append("the server used speculative decoding, which is not simulated")
    settings = {key: record[flag] for flag, key in _SERVER_FLAGS.items() if flag in record}
    return Run(point, result.model_id, notes, settings)


def _at_stated_load(name: str, result: _Result, load: LoadConfig, workload: Workload) -> Point:
    """The result's own requests, of which it has no send times."""
    point = from_requests(name, _requests(result), OWN_TIMES, workload)
    return point._replace(load=load_of(len(point.trace), None) if load.needs_times else load)


def _requests(result: _Result) -> list[Request]:
    sent_s = result.start_times or [0.0] * len(result.input_lens)
    columns: tuple[list[Any], ...] = (
        sent_s,
        result.input_lens,
        result.output_lens,
        result.ttfts,
        result.itls,
    )
    if any(len(column) != len(sent_s) for column in columns[1:]):
        raise PassedOver("its lists of lengths and times differ in length")
    return [
        Request(sent, inputs, outputs, ttft, sum(gaps) / (outputs - 1 or math.nan), sent + ttft + sum(gaps))
        for sent, inputs, outputs, ttft, gaps in zip(*columns, strict=True)
        if outputs
    ]
