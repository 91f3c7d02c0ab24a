"""GuideLLM's benchmarks.json, which holds a benchmark for each load.

Its "time per output token" includes the first token. Its inter-token latency does not, and is our TPOT.
"""

import json
import re
from statistics import fmean
from typing import Any

import msgspec

from cascade.config.schema import LoadConfig
from cascade.traces.readers.results import at, guidellm_totals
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
    seconds,
    typed,
)
from profiling.calibration.point import Point

_METRICS = ("prompt_token_count", "output_token_count", "time_to_first_token_ms", "inter_token_latency_ms")


class _Strategy(msgspec.Struct):
    type_: str
    streams: int | None = None
    rate: float | None = None
    max_concurrency: int | None = None
    rampup_duration: float = 0.0


class _Request(msgspec.Struct):
    prompt_tokens: int | None = None
    output_tokens: int | None = None
    time_to_first_token_ms: float | None = None
    inter_token_latency_ms: float | None = None
    request_start_time: float | None = None
    start_time: float | None = None  # its name up to release 0.3


class _Requests(msgspec.Struct):
    successful: list[_Request] = []
    incomplete: list[_Request] = []  # still in flight when the time was up


class _Totals(msgspec.Struct):
    successful: int
    errored: int = 0
    incomplete: int = 0


class _Distribution(msgspec.Struct):
    mean: float
    std_dev: float = 0.0


def read(report: dict[str, Any], name: str, benchmark: dict[str, Any], workload: Workload) -> Run:
    """Read one of the report's benchmarks. Up to release 0.3, `args` stood in the place of `config`."""
    load = _load(typed(at(benchmark, "config.strategy", "args.strategy"), _Strategy))
    totals = typed(guidellm_totals(benchmark), _Totals)
    listed = typed(at(benchmark, "requests") or {}, _Requests)
    data = at(report, "config.spec.data", "args.data") or at(benchmark, "request_loader.data")
    workload, notes = _with_prefixes(json.dumps(data), workload)
    notes += failure_notes(totals.errored, totals.successful + totals.incomplete)

    is_whole = len(listed.successful) >= totals.successful
    has_warmup = at(benchmark, "config.warmup.value", "config.warmup.percent")
    if is_whole:
        warm_at_s = has_warmup and at(benchmark, "scheduler_metrics.measure_start_time")
        point = _from_requests(name, listed, load or OWN_TIMES, workload, typed(warm_at_s or 0, float))
    else:
        point = _from_totals(name, at(benchmark, "metrics"), totals.successful, load, workload)
        notes.append("it lists only a sample of its requests, so lengths are drawn to its mean and deviation")
    if totals.incomplete:
        fate = "count with the tokens that they had, if any" if is_whole else "are left out"
        notes.append(f"requests that its end cut off {fate}")
    if point.warmup_requests:
        notes.append("the warm-up is simulated, and left out of the means")
    elif has_warmup or at(benchmark, "args.warmup_number", "args.warmup_duration"):
        notes.append("its means leave out a warm-up, but the simulation starts from an idle server")
    model = at(benchmark, "config.backend.model", "worker.backend_model") or at(report, "args.model")
    return Run(point, model and str(model), notes)


def _load(strategy: _Strategy) -> LoadConfig | None:
    """None where only the send times can describe it."""
    loads = {
        "synchronous": (1, None, None),
        "concurrent": (strategy.streams, None, None),
        "throughput": (strategy.max_concurrency, None, None),
        "constant": (strategy.max_concurrency, strategy.rate, EVEN_GAPS),
        "poisson": (strategy.max_concurrency, strategy.rate, 1.0),
    }
    if strategy.type_ not in loads or strategy.rampup_duration:
        return None
    return load_of(*loads[strategy.type_])


def _from_requests(
    name: str, listed: _Requests, load: LoadConfig, workload: Workload, warm_at_s: float
) -> Point:
    """A request that was cut off loaded the server until then, so it counts with the tokens that it had."""
    begun = [each for each in listed.incomplete if each.output_tokens and each.time_to_first_token_ms]
    requests = [*map(_request, listed.successful)]
    if requests:  # the server never counted such a prompt, and the client's count lacks its prefix
        inputs = round(fmean(each.input_tokens for each in requests))
        requests += [_request(each)._replace(input_tokens=inputs) for each in begun]
    return from_requests(name, requests, load, workload, warm_at_s)


def _request(listed: _Request) -> Request:
    start = listed.start_time if listed.request_start_time is None else listed.request_start_time
    sent_s, outputs = float("nan") if start is None else start, listed.output_tokens or 0
    ttft_s, tpot_s = seconds(listed.time_to_first_token_ms), seconds(listed.inter_token_latency_ms)
    end_s = sent_s + ttft_s + (tpot_s * (outputs - 1) if outputs > 1 else 0)
    return Request(sent_s, listed.prompt_tokens or 0, outputs, ttft_s, tpot_s, end_s)


def _from_totals(
    name: str, metrics: Any, requests: int, load: LoadConfig | None, workload: Workload
) -> Point:
    if load is None:
        raise PassedOver("its load is no plain rate or concurrency, and it lists only some of its requests")
    inputs, outputs, ttft_ms, itl_ms = (
        typed(at(metrics, f"{each}.successful"), _Distribution) for each in _METRICS
    )
    lengths = (Lengths(inputs.mean, inputs.std_dev), Lengths(outputs.mean, outputs.std_dev))
    means_s = (seconds(ttft_ms.mean), seconds(itl_ms.mean))
    return from_totals(name, requests, lengths, load, means_s, workload)


def _with_prefixes(data: str, workload: Workload) -> tuple[Workload, list[str]]:
    """`data` holds the settings of synthetic prompts, as an object or as the KEY=VALUE that the user typed."""
    tokens, counts, turns = (
        [int(number) for number in re.findall(rf"\b{key}\W{{1,6}}(\d+)", data)]
        for key in ("prefix_tokens", "prefix_count", "turns")
    )
    notes = ["its turns are simulated as requests that share no history"] if max(turns, default=1) > 1 else []
    if len(tokens) > 1:
        notes.append("its several kinds of shared prefix are not read; trace.shared_prefix_tokens gives one")
        return workload, notes
    return workload.with_prefixes(sum(tokens), sum(counts)), notes
