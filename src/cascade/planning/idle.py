"""The best that any cluster could do: each request alone on an instance that remembers every earlier prompt."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cascade.config.schema import Config, LoadConfig
from cascade.results.result import Result
from cascade.results.slo import Slo
from cascade.sim.cluster import longest_tokens
from cascade.sim.system import System
from cascade.simulation import simulate
from cascade.traces.trace import Trace

_ENDLESS_TOKENS = 10**15
_GAP = 10  # between arrivals, as a multiple of the time that the earlier request needs with nothing cached
_SHOWN = (
    "class",
    "input_tokens",
    "output_tokens",
    "cached_tokens",
    "ttft_s",
    "ttft_slo_s",
    "tpot_s",
    "tpot_slo_s",
)


def simulate_alone(config: Config, system: System, trace: Trace, slos: Sequence[Slo]) -> Result:
    """Simulate the requests on one instance and at most one prefiller, so far apart that none meets another.

    This runs the engine and no formula, since a policy may size its own steps.
    """
    alone_s, roomy = _uncached_s(config, system, trace), _roomy(config, system)
    lone = {"cluster.instances": 1, "load": LoadConfig(speedup=1.0, turns="recorded")}
    if config.cluster.prefill_instances and system.prefiller:
        cluster, size_bytes = (
            config.cluster,
            trace.input_tokens * system.kv_bytes_per_token + system.state_bytes,
        )
        alone_s += _uncached_s(config.prefiller(), system.prefiller, trace)
        alone_s += cluster.kv_link_latency_ms / 1e3 + size_bytes / (cluster.kv_link_gb_s * 1e9)
        roomy = roomy._replace(prefiller=_roomy(config.prefiller(), system.prefiller))
        lone["cluster.prefill_instances"] = 1
    spaced = replace(trace, arrival_s=_GAP * (np.cumsum(alone_s) - alone_s))
    return simulate(config.changed(lone), roomy, spaced, slos)


def _uncached_s(config: Config, system: System, trace: Trace) -> NDArray[np.float64]:
    step_time, inputs, outputs = system.step_time, trace.input_tokens, trace.output_tokens
    first_token_s = step_time.prefill_s(config.engine.token_budget, inputs) + system.outside_s(inputs)
    return first_token_s + outputs * step_time.step_s(0, 0, 1, inputs + outputs)


def _roomy(config: Config, system: System) -> System:
    """A request that the real HBM cannot hold must still be rejected."""
    return system._replace(hbm_tokens=_ENDLESS_TOKENS, context_tokens=longest_tokens(config, system))


def idle_misses(alone: Result) -> pd.DataFrame:
    """Return the requests that miss, by their row in the trace, and what each misses first."""
    rows = alone.requests[~alone.requests.met_slo]
    misses = np.select([rows.status == "rejected", rows.ttft_s > rows.ttft_slo_s], ["size", "ttft"], "tpot")
    return rows[list(_SHOWN)].assign(misses=misses).reset_index(names="request")
