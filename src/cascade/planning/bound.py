"""The most that a cluster could sustain under any policy."""

import numpy as np
from numpy.typing import NDArray

from cascade.config.schema import Config
from cascade.sim.cluster import longest_tokens
from cascade.sim.system import System
from cascade.traces.trace import Trace
from cascade.traces.tree import BLOCK_TOKENS

_MOST_TOKENS = 8192  # of a step: the kernel samples end here


def throughput_bound_qps(config: Config, system: System, trace: Trace) -> float:
    """Return the rate if every step had its best size, every repeated prefix hit, and no instance idled."""
    served = trace.input_tokens + trace.output_tokens <= longest_tokens(config, system)
    instances, new = config.cluster.instances, _new_tokens(config, trace)
    prefill_s, decode_s = (each[served] for each in _work_s(config, system, trace, new))
    busy_s = (prefill_s + decode_s).sum() / instances
    if config.cluster.prefill_instances and system.prefiller:
        # Decoders may prefill too. A prefiller counts as the most decoders that it equals on any prompt.
        own_s = _work_s(config.prefiller(), system.prefiller, trace, new)[0][served]
        worth = config.cluster.prefill_instances * (prefill_s[own_s > 0] / own_s[own_s > 0]).max(initial=0)
        busy_s = max(busy_s * instances / (instances + worth), decode_s.sum() / instances)
    # An instance's API server works beside its GPUs, so the busier of the two sets the rate.
    api_s = system.api_request_s + system.api_token_s * trace.input_tokens
    return float(len(trace) / max(busy_s, api_s[served].sum() / instances))


def _new_tokens(config: Config, trace: Trace) -> NDArray[np.int64]:
    if not (config.engine.prefix_caching or config.memory.dram_gb or config.memory.nvme_gb):
        return trace.input_tokens
    return trace.tree.new_blocks() * BLOCK_TOKENS + trace.input_tokens % BLOCK_TOKENS


def _work_s(
    config: Config, system: System, trace: Trace, new: NDArray[np.int64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The least time for each request's prefill of `new` tokens, and for its decodes."""
    step_time, slots = system.step_time, config.engine.slots
    sizes = np.arange(1, max(_MOST_TOKENS, 2 * slots) + 1)
    base_s = step_time.base_s(sizes)
    # No step costs less than these prices for its decodes and its prefill tokens.
    decode_s = (base_s / sizes)[:slots].min()
    prefill_s = min(((base_s - decode_s * slots)[slots:] / (sizes[slots:] - slots)).min(), decode_s)
    steps = np.maximum(trace.output_tokens - 1, 0)
    context_s = step_time.kv_token_ms / 1e3 * (trace.input_tokens + (steps - 1) / 2)
    return (
        new * (prefill_s + step_time.pair_ms / 1e3 * (trace.input_tokens - new / 2)),
        steps * (decode_s + step_time.decode_ms / 1e3 + context_s),
    )
