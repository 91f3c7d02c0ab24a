"""When a trace's requests are sent: at the trace's own times, at a set rate, or in a closed loop."""

import numpy as np
from numpy.typing import NDArray

from cascade.config.schema import LoadConfig
from cascade.errors import InputError
from cascade.traces.seeds import Stream
from cascade.traces.synthetic import SYNTHETIC
from cascade.traces.trace import Trace


def earliest_send_s(trace: Trace, load: LoadConfig, seed: int) -> NDArray[np.float64]:
    """When each request is due. Under `load.concurrency` it also waits until fewer than that are in flight."""
    if load.speedup != 1 and is_closed_loop(trace, load):
        raise InputError("these requests have no times for load.speedup to divide; set load.rate_rps")
    if load.rate_rps:
        return _gamma_times_s(len(trace), load.burstiness, seed) / (load.rate_rps * load.speedup)
    return np.zeros(len(trace)) if load.concurrency else trace.arrival_s / load.speedup


def is_closed_loop(trace: Trace, load: LoadConfig) -> bool:
    """Whether no times hold requests back. With no load keys, `trace=synthetic` has all of them in flight."""
    return load.ignores_times or (load.needs_times and trace.synthetic and trace.name == SYNTHETIC)


def _gamma_times_s(requests: int, burstiness: float, seed: int) -> NDArray[np.float64]:
    """At one request a second. As in `vllm bench serve`, the gaps are scaled to have just that mean."""
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(Stream.ARRIVALS,)))
    # A very small shape can draw nothing but zeros.
    gaps_s = np.maximum(rng.gamma(burstiness, size=requests - 1), 1e-300)
    return np.append(0.0, np.cumsum(gaps_s / gaps_s.sum() * len(gaps_s)))
