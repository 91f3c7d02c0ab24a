"""One simulation, from settings to result."""

import time
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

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
from cascade.sim.engine import Engine, load_code
from cascade.sim.log import LogFilter
from cascade.sim.records import columns_of
from cascade.sim.system import System
from cascade.traces.load import is_closed_loop
from cascade.traces.trace import Trace

if TYPE_CHECKING:
    import pandas as pd

_COUNTERS = ("steps", "decode_preemptions", "spills", "demotions", "promotions")
_PARTS_OF_TTFT = ("queue_s", "restore_s", "preemption_s", "prefill_s")
_COUNTS = ("tier", "preemptions", "restored_tokens", "nvme_tokens")
_OUTCOMES = ("sent_s", "first_token_s", "finish_s", "rejected", "cached_tokens", "instance")


def simulate(config: Config, system: System, trace: Trace, slos: Sequence[Slo] = ()) -> Result:
    """Run a trace on the engine. `slos`, by class id, replace those that follow from the settings."""
    slos = slos or class_slos(config, system, trace)
    started_s = time.process_time()
    load_code(config.policy)
    loaded_s = time.process_time()
    engine = Engine.from_config(config, system, trace, slos).run()
    timings = {"engine_cpu_s": time.process_time() - loaded_s, "compile_or_load_cpu_s": loaded_s - started_s}
    outcomes = columns_of(engine.requests, (*_OUTCOMES, *_PARTS_OF_TTFT, *_COUNTS))
    counters = {name: int(engine.instances[name].sum()) for name in _COUNTERS}
    guardband = float(engine.instances[0].estimator.guardband)
    del engine  # what follows can then reuse its memory

    columns = _columns(config, system, trace, slos, outcomes)
    summary = {
        "format_version": FORMAT_VERSION,
        "trace": trace.name,
        "model": config.model.name,
        "hardware": config.hardware.name,
        "policy": config.policy.name,
        "instances": config.cluster.instances,
        **setup(config, system),
        "speedup": config.load.speedup,
        "concurrency": config.load.concurrency,
        "rate_rps": config.load.rate_rps,
        "synthetic": trace.synthetic,
        "source": source_label(trace, system),
        **summarize(columns, trace.classes, closed_loop=is_closed_loop(trace, config.load)),
        **counters,
        "guardband": guardband,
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
    return Result(summary, manifest, columns, trace.classes, partial(_steps, config, system, trace, slos))


def setup(config: Config, system: System) -> dict[str, Any]:
    """What an instance is made of. Every result states it, since these few values decide the most."""
    return {
        "preset": config.preset,
        "tensor_parallel": config.model.tensor_parallel,
        "weight_dtype": config.hardware.weight_dtype,
        "kv_cache_dtype": config.hardware.kv_cache_dtype,
        "hbm_tokens": system.hbm_tokens,
        "dram_gb": config.memory.dram_gb,
        "nvme_gb": config.memory.nvme_gb,
    }


def source_label(trace: Trace, system: System) -> str:
    return f"Simulated on {trace.label}; step times {system.step_time.source}"


def _columns(config: Config, system: System, trace: Trace, slos: Sequence[Slo], outcomes: Columns) -> Columns:
    """The columns of requests.parquet."""
    sent_s, rejected, cached = outcomes["sent_s"], outcomes["rejected"], outcomes["cached_tokens"]
    times = latencies(sent_s, outcomes["first_token_s"], outcomes["finish_s"], trace.output_tokens)
    # With no decode to keep pace for, a policy that sizes its own steps takes the largest.
    idle_s = system.step_time.prefill_s(config.most_tokens, trace.input_tokens - cached, cached)
    for name in _PARTS_OF_TTFT:
        outcomes[name][rejected] = np.nan
    outcomes["instance"][rejected] = -1
    columns: dict[str, NDArray[Any]] = {
        "arrival_s": sent_s,
        "class_id": trace.class_id,
        "input_tokens": trace.input_tokens,
        "output_tokens": trace.output_tokens,
        "rejected": rejected,
        **times,
        "cached_tokens": cached,
        **against_slos(times, *by_request(slos, trace)),
        "idle_ttft_s": idle_s + system.outside_s(trace.input_tokens),
        **{name: outcomes[name] for name in (*_PARTS_OF_TTFT, "instance", *_COUNTS)},
    }
    return columns | {"cause_id": cause_ids(columns)}


def _steps(config: Config, system: System, trace: Trace, slos: Sequence[Slo]) -> "pd.DataFrame":
    """Run the simulation again with its steps logged, which most runs would not want to pay for."""
    import pandas as pd

    engine = Engine.from_config(config, system, trace, slos, LogFilter(range(config.cluster.instances))).run()
    steps = engine.log().steps
    steps = steps[steps["decodes"] + steps["prefill_tokens"] > 0]
    counts = ("decodes", "prefill_tokens", "context_tokens", "waiting", "running")
    columns = {
        "instance": steps["instance"].astype(int),
        "start_s": steps["start_s"],
        "end_s": steps["end_s"],
        "stall_s": steps["compute_start_s"] - steps["start_s"],
        **{name: steps[name].astype(int) for name in counts},
        "kv_cache_usage": steps["hbm_held"],
    }
    return pd.DataFrame(columns)
