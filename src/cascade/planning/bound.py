"""The most that a cluster could sustain under any policy."""

import numpy as np

from cascade.config.schema import Config
from cascade.sim.cluster import longest_tokens
from cascade.sim.system import System
from cascade.traces.trace import Trace
from cascade.traces.tree import BLOCK_TOKENS

_MOST_TOKENS = 8192  # of a step: the kernel samples end here


def throughput_bound_qps(config: Config, system: System, trace: Trace) -> float:
    """Return the rate if every step had its best size, every repeated prefix hit, and no instance idled."""
    step_time, slots = system.step_time, config.engine.slots
    sizes = np.arange(1, max(_MOST_TOKENS, 2 * slots) + 1)
    base_s = step_time.base_s(sizes)
    # No step costs less than these prices for its decodes and its prefill tokens.
    decode_s = (base_s / sizes)[:slots].min()
    prefill_s = min(((base_s - decode_s * slots)[slots:] / (sizes[slots:] - slots)).min(), decode_s)

    # Nodes are numbered in the order in which requests first reach them.
    blocks_seen = np.append(0, np.cumsum(trace.tree.blocks))[np.maximum.accumulate(trace.tree.leaf) + 1]
    new = np.diff(blocks_seen, prepend=0) * BLOCK_TOKENS + trace.input_tokens % BLOCK_TOKENS
    if not (config.engine.prefix_caching or config.memory.dram_gb or config.memory.nvme_gb):
        new = trace.input_tokens
    decodes = trace.output_tokens - 1
    work_s = new * (prefill_s + step_time.pair_ms / 1e3 * (trace.input_tokens - new / 2)) + decodes * (
        decode_s
        + step_time.decode_ms / 1e3
        + step_time.kv_token_ms / 1e3 * (trace.input_tokens + (decodes - 1) / 2)
    )
    served = trace.input_tokens + trace.output_tokens <= longest_tokens(config, system)
    # An instance's API server works beside its GPUs, so the busier of the two sets the rate.
    api_s = system.api_request_s + system.api_token_s * trace.input_tokens
    return float(config.cluster.instances * len(trace) / max(work_s[served].sum(), api_s[served].sum()))
