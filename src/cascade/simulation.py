"""One simulation, from settings to result."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from cascade.config.schema import Config
from cascade.files import FORMAT_VERSION
from cascade.results.causes import Columns, cause_ids
from cascade.results.metrics import against_slos, latencies, summarize
from cascade.results.result import Result
from cascade.results.slo import Slo, by_name, by_request, class_slos
from cascade.results.versions import versions
from cascade.sim.build import build
from cascade.sim.records import Table
from cascade.sim.run import compiled_advance, run
from cascade.sim.state import Request
from cascade.sim.system import System
from cascade.traces.trace import Trace

_COUNTERS = ("steps", "decode_preemptions", "spills", "demotions", "promotions")


def simulate(config: Config, system: System, trace: Trace, slos: Sequence[Slo] = ()) -> Result:
    """`slos`, by class id, replace those that follow from the settings."""
    slos = slos or class_slos(config, system, trace)
    ttft_slo_s, tpot_slo_s = by_request(slos, trace)
    timings: dict[str, float] = {}
    with _timed(timings, "engine_cpu_s"):
        sim = build(config, system, trace, ttft_slo_s, tpot_slo_s.min())
    with _timed(timings, "compile_or_load_cpu_s"):
        compiled_advance(sim)
    with _timed(timings, "engine_cpu_s"):
        run(sim, config.policy.name)
    columns = _columns(config, system, trace, sim.requests, ttft_slo_s, tpot_slo_s)
    summary = {
        "format_version": FORMAT_VERSION,
        "trace": trace.name,
        "model": config.model.name,
        "hardware": config.hardware.name,
        "policy": config.policy.name,
        "instances": config.cluster.instances,
        "speedup": config.load.speedup,
        "synthetic": trace.synthetic,
        "source": source_label(trace, system),
        **summarize(columns, trace.classes),
        **{name: int(sim.instances[name].sum()) for name in _COUNTERS},
        "guardband": sim.estimator.guardband,
        "slo": by_name(slos, trace),
    }
    manifest = {
        "format_version": FORMAT_VERSION,
        "config": msgspec.to_builtins(config),
        "system": msgspec.to_builtins(system._asdict() | {"estimator": system.estimator._asdict()}),
        "trace": trace.provenance(),
        "versions": versions(),
        "timings": timings,
    }
    return Result(summary, manifest, columns, trace.classes)


def source_label(trace: Trace, system: System) -> str:
    return f"Simulated on {trace.label}; step times {system.step_time.source}"


@contextmanager
def _timed(timings: dict[str, float], name: str) -> Iterator[None]:
    started_s = time.process_time()
    yield
    timings[name] = timings.get(name, 0.0) + time.process_time() - started_s


def _columns(
    config: Config,
    system: System,
    trace: Trace,
    requests: Table[Request],
    ttft_slo_s: NDArray[np.float64],
    tpot_slo_s: NDArray[np.float64],
) -> Columns:
    arrival_s = trace.arrival_s / config.load.speedup
    rejected, cached = requests["rejected"].copy(), requests["cached_tokens"].copy()
    times = latencies(arrival_s, requests["first_token_s"], requests["finish_s"], trace.output_tokens)
    idle_s = system.step_time.prefill_s(config.engine.token_budget, trace.input_tokens - cached, cached)
    columns: dict[str, NDArray[Any]] = {
        "arrival_s": arrival_s,
        "class_id": trace.class_id,
        "input_tokens": trace.input_tokens,
        "output_tokens": trace.output_tokens,
        "rejected": rejected,
        **times,
        "cached_tokens": cached,
        **against_slos(times, ttft_slo_s, tpot_slo_s),
        "idle_ttft_s": idle_s + system.request_overhead_s,
        **{
            name: np.where(rejected, np.nan, requests[name])
            for name in ("queue_s", "restore_s", "preemption_s", "prefill_s")
        },
        "instance": np.where(rejected, -1, requests["instance"]),
        **{name: requests[name].copy() for name in ("tier", "preemptions", "restored_tokens", "nvme_tokens")},
    }
    return columns | {"cause_id": cause_ids(columns)}
