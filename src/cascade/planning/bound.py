"""Bounds that hold under any policy: the most that a cluster could sustain, and the least that a load needs."""

import math

import numpy as np
from numpy.typing import NDArray

from cascade.config.schema import Config
from cascade.planning.demand import Demand
from cascade.results.metrics import length_bins
from cascade.results.slo import by_request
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


def instances_bound(config: Config, system: System, demand: Demand) -> int:
    """Return a number of instances below which the targets cannot be met. With prefillers, it counts decoders.

    The requests that meet their SLOs end by their last deadline. They take at least as long as the cheapest
    ones of each length bin would, if every step had its best size and every repeated prefix hit.
    """
    trace = demand.trace
    if (send_s := demand.send_s(config)) is None:
        return 1
    prefill_s, work_s = _work_s(config, system, trace, _new_tokens(config, trace), config.most_tokens)
    if not config.cluster.prefill_instances:
        work_s = work_s + prefill_s
    bins, busy_s = length_bins(trace.input_tokens), 0.0
    for members in (np.sort(work_s[bins == each]) for each in np.unique(bins)):
        busy_s += members[: int(demand.targets.attainment * len(members))].sum()
    ttft_slo_s, tpot_slo_s = by_request(demand.slos, trace)
    deadline_s = send_s + ttft_slo_s + tpot_slo_s * np.maximum(trace.output_tokens - 1, 0)
    return max(math.ceil(busy_s / (deadline_s.max() - send_s.min())), 1)


def repeats_prefixes(trace: Trace) -> bool:
    return bool((trace.tree.new_blocks() < trace.input_tokens // BLOCK_TOKENS).any())


def _new_tokens(config: Config, trace: Trace) -> NDArray[np.int64]:
    if not (config.engine.prefix_caching or config.memory.dram_gb or config.memory.nvme_gb):
        return trace.input_tokens
    return trace.tree.new_blocks() * BLOCK_TOKENS + trace.input_tokens % BLOCK_TOKENS


def _work_s(
    config: Config, system: System, trace: Trace, new: NDArray[np.int64], most_tokens: int | None = None
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The least time for each request's prefill of `new` tokens, and for its decodes."""
    step_time, slots = system.step_time, config.engine.slots
    sizes = np.arange(1, (most_tokens or max(_MOST_TOKENS, 2 * slots)) + 1)
    base_s = step_time.base_s(sizes)
    # No step costs less than these prices for its decodes and its prefill tokens.
    decode_s = (base_s / sizes)[:slots].min()
    prefill_s = ((base_s - decode_s * slots)[slots:] / (sizes[slots:] - slots)).min(initial=decode_s)
    steps = np.maximum(trace.output_tokens - 1, 0)
    context_s = step_time.kv_token_ms / 1e3 * (trace.input_tokens + (steps - 1) / 2)
    return (
        new * (prefill_s + step_time.pair_ms / 1e3 * (trace.input_tokens - new / 2)),
        steps * (decode_s + step_time.decode_ms / 1e3 + context_s),
    )
