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
from cascade.results.metrics import against_slos, latencies
from cascade.results.result import Result
from cascade.results.sessions import session_columns, summarize_load
from cascade.results.slo import Slo, by_name, by_request, class_slos
from cascade.results.versions import versions
from cascade.sim.engine import Engine, load_code
from cascade.sim.log import LogFilter
from cascade.sim.records import NONE, columns_of
from cascade.sim.recycling import run_load, sent_rows
from cascade.sim.system import System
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
    load_code(config.policy, config.seed)
    loaded_s = time.process_time()
    engine, trace = run_load(config, system, trace, slos)
    timings = {"engine_cpu_s": time.process_time() - loaded_s, "compile_or_load_cpu_s": loaded_s - started_s}
    outcomes, sent = _outcomes(engine), sent_rows(engine) if config.load.duration_s else np.arange(len(trace))
    counters = {name: int(engine.instances[name].sum()) for name in _COUNTERS}
    guardband = float(engine.instances[0].estimator.guardband)
    del engine  # what follows can then reuse its memory

    columns = _columns(config, system, trace, slos, outcomes)
    if len(sent) < len(trace):
        columns = {name: values[sent] for name, values in columns.items()}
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
        **summarize_load(columns, trace, config.load, sent),
        **counters,
        "guardband": guardband,
        "slo": by_name(slos, trace),
    }
    manifest = {
        "format_version": FORMAT_VERSION,
        "config": msgspec.to_builtins(config),
        "system": msgspec.to_builtins(_by_name(system)),
        "trace": trace.provenance(),
        "versions": versions(),
        "timings": timings,
    }
    steps = partial(_steps, config, system, trace, slos)
    return Result(summary, manifest, columns, trace.classes, steps, _tenants=trace.tenants)


def setup(config: Config, system: System) -> dict[str, Any]:
    """What an instance is made of. Every result states it, since these few values decide the most."""
    prefillers = {
        "prefill_instances": config.cluster.prefill_instances,
        "prefill_tensor_parallel": config.prefiller().model.tensor_parallel,
    }
    return {
        "preset": config.preset,
        "tensor_parallel": config.model.tensor_parallel,
        "weight_dtype": config.hardware.weight_dtype,
        "kv_cache_dtype": config.hardware.kv_cache_dtype,
        "hbm_tokens": system.hbm_tokens,
        "dram_gb": config.memory.dram_gb,
        "nvme_gb": config.memory.nvme_gb,
        "pools": config.memory.pools,
        **(prefillers if config.cluster.prefill_instances else {}),
    }


def source_label(trace: Trace, system: System) -> str:
    return f"Simulated on {trace.label}; step times {system.step_time.source}"


def _by_name(system: System) -> dict[str, Any]:
    prefiller = {"prefiller": system.prefiller and _by_name(system.prefiller)}
    return system._asdict() | {"estimator": system.estimator._asdict()} | prefiller


def _outcomes(engine: Engine) -> dict[str, NDArray[Any]]:
    outcomes = columns_of(engine.requests, (*_OUTCOMES, *_PARTS_OF_TTFT, *_COUNTS))
    if len(engine.state.handoffs):
        prefiller, tier = columns_of(engine.state.handoffs, ("prefiller", "tier")).values()
        outcomes["handoff_s"] = np.where(outcomes["rejected"], np.nan, engine.requests["handoff_s"])
        outcomes["prefill_instance"] = np.where(prefiller == NONE, -1, prefiller)
        outcomes["tier"] = np.maximum(outcomes["tier"], tier)
    return outcomes


def _idle_ttft_s(config: Config, system: System, trace: Trace, outcomes: Columns) -> NDArray[np.float64]:
    """What the request would have taken with the same hit on idle instances, with a free hand-off."""
    tokens, cached = trace.input_tokens, outcomes["cached_tokens"]
    # With no decode to keep pace for, a policy that sizes its own steps takes the largest.
    idle_s = system.step_time.prefill_s(config.most_tokens, tokens - cached, cached) + system.outside_s(
        tokens
    )
    if "handoff_s" not in outcomes or system.prefiller is None:
        return idle_s
    prefill_s = _idle_ttft_s(config.prefiller(), system.prefiller, trace, {"cached_tokens": cached})
    last_token_s = (
        system.step_time.step_s(0, 0, 1, tokens - 1) + system.outside_s(tokens) - system.request_overhead_s
    )
    return np.where(outcomes["prefill_instance"] < 0, idle_s, prefill_s + last_token_s)


def _columns(config: Config, system: System, trace: Trace, slos: Sequence[Slo], outcomes: Columns) -> Columns:
    """The columns of requests.parquet."""
    sent_s, rejected, cached = outcomes["sent_s"], outcomes["rejected"], outcomes["cached_tokens"]
    times = latencies(sent_s, outcomes["first_token_s"], outcomes["finish_s"], trace.output_tokens)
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
        "idle_ttft_s": _idle_ttft_s(config, system, trace, outcomes),
        **{name: outcomes[name] for name in (*_PARTS_OF_TTFT, "instance", *_COUNTS)},
    }
    handoff = {name: outcomes[name] for name in ("handoff_s", "prefill_instance") if name in outcomes}
    return columns | {"cause_id": cause_ids(columns | handoff), **session_columns(trace), **handoff}


def _steps(config: Config, system: System, trace: Trace, slos: Sequence[Slo]) -> "pd.DataFrame":
    """Run the simulation again with its steps logged, which most runs would not want to pay for."""
    import pandas as pd

    logged = LogFilter(range(config.cluster.instances + config.cluster.prefill_instances))
    steps = Engine.from_config(config, system, trace, slos, logged).run().log().steps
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
