"""The engine's state before the first arrival."""

import numpy as np
from numpy.typing import NDArray

from cascade.config.schema import Config
from cascade.policy import restore
from cascade.policy.switches import policy_estimator, switches
from cascade.sim.containers.chain import Linked
from cascade.sim.containers.clock import new_clock
from cascade.sim.containers.heap import HeapNode
from cascade.sim.own_rules import compiled_rules
from cascade.sim.records import NONE, Table, single, table
from cascade.sim.state import (
    Entry,
    Hbm,
    Instance,
    PathRow,
    Pool,
    PoolRow,
    PoolUsage,
    Request,
    Settings,
    Sim,
    Spare,
)
from cascade.sim.system import System
from cascade.traces.trace import Trace
from cascade.traces.tree import BLOCK_TOKENS


def build(
    config: Config, system: System, trace: Trace, ttft_slo_s: NDArray[np.float64], tpot_slo_s: float
) -> Sim:
    """`ttft_slo_s` has an entry a request, and `tpot_slo_s` is the tightest of all."""
    count, nodes = len(trace), len(trace.tree.blocks)
    path_starts, path = _paths(trace)
    arrival_s = trace.arrival_s / config.load.speedup
    hbm_blocks = system.hbm_tokens // BLOCK_TOKENS
    noise = config.policy.estimate_noise
    requests = table(
        Request,
        count,
        arrival_s=arrival_s + system.request_overhead_s,
        deadline_s=arrival_s + ttft_slo_s,
        input_tokens=trace.input_tokens,
        output_tokens=trace.output_tokens,
        path_start=path_starts[:-1],
        path_end=path_starts[1:],
        estimate_factor=np.random.default_rng(config.seed).lognormal(0, noise, count) if noise else 1.0,
        prefill_s=system.request_overhead_s,
        rejected=trace.input_tokens + trace.output_tokens > system.longest_tokens,
    )
    block_bytes = system.kv_bytes_per_token * BLOCK_TOKENS

    def pool(size_gb: float) -> Pool:
        capacity_blocks = min(int(size_gb * 1e9 * config.cluster.instances // block_bytes), NONE)
        return Pool(table(PoolRow, nodes), single(PoolUsage, capacity_blocks=capacity_blocks))

    step_time = system.step_time
    return Sim(
        requests=requests,
        instances=_instances(config, hbm_blocks),
        clock=new_clock(config.cluster.instances),
        heap_nodes=table(HeapNode, count),
        running_links=table(Linked, count),
        watched_links=table(Linked, count),
        block_phases=np.zeros((config.cluster.instances, BLOCK_TOKENS), np.int64),
        # A request stays on one instance, so each row of a path needs one entry at most.
        hbm=Hbm(path, table(Entry, len(path)), np.full(nodes + count, NONE), single(Spare)),
        dram=pool(config.memory.dram_gb),
        nvme=pool(config.memory.nvme_gb),
        base_s=step_time.base_s(np.arange(config.most_tokens + 1)),
        settings=single(
            Settings,
            token_budget=config.engine.token_budget,
            most_tokens=config.most_tokens,
            ttft_slo_s=ttft_slo_s.min(),
            tpot_slo_s=tpot_slo_s,
            hbm_blocks=hbm_blocks,
            slots=config.engine.slots,
            block_bytes=block_bytes,
            round_robin=config.cluster.router == "round_robin",
            mixed_s=step_time.mixed_ms / 1e3,
            pair_s=step_time.pair_ms / 1e3,
            kv_token_s=step_time.kv_token_ms / 1e3,
        ),
        policy=switches(config.policy, compiled_rules(config.policy)),
        estimator=policy_estimator(system.estimator, config.policy.guardband, config.policy.max_token_budget),
    )


def _paths(trace: Trace) -> tuple[NDArray[np.int64], Table[PathRow]]:
    """Each prompt's nodes, then an endless node of the request's own for the blocks that it generates."""
    starts, nodes = trace.tree.paths()
    rows = np.arange(len(trace) + 1)
    own_nodes = len(trace.tree.blocks) + rows[:-1]
    path = table(
        PathRow,
        len(nodes) + len(trace),
        node=np.insert(nodes, starts[1:], own_nodes),
        blocks=np.insert(trace.tree.blocks[nodes], starts[1:], np.iinfo(np.int32).max),
    )
    return starts + rows, path


def _instances(config: Config, hbm_blocks: int) -> Table[Instance]:
    memory, count = config.memory, config.cluster.instances
    return table(
        Instance,
        count,
        index=np.arange(count),
        empty_blocks=hbm_blocks,
        dram_link=(*restore.link(memory.dram_latency_ms, memory.dram_gb_s), 0.0),
        nvme_link=(*restore.link(memory.nvme_latency_ms, memory.nvme_gb_s), 0.0),
    )
