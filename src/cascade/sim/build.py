"""Builds the engine's state as it is before the first arrival."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from cascade.config.schema import PolicyConfig
from cascade.policy import restore
from cascade.policy.own import OwnRules
from cascade.policy.switches import policy_estimator, switches
from cascade.sim import arrivals
from cascade.sim.cluster import Cluster, InstanceType
from cascade.sim.containers.chain import Linked
from cascade.sim.containers.clock import new_clock
from cascade.sim.kv_size import kv_sizes, longest_tokens
from cascade.sim.log import LogFilter, new_log
from cascade.sim.records import NONE, Table, single, table
from cascade.sim.state import (
    OWN_NODE_BLOCKS,
    Arrivals,
    BaseTime,
    BlockPhase,
    Entry,
    Hbm,
    Instance,
    Node,
    Pool,
    PoolRow,
    PoolUsage,
    Request,
    Router,
    Sim,
    SpareEntries,
    Wait,
)
from cascade.sim.workload import Workload
from cascade.traces.seeds import Stream
from cascade.traces.tree import BLOCK_TOKENS, NO_NODE, PrefixTree


def build(cluster: Cluster, workload: Workload, own: OwnRules, logged: LogFilter) -> Sim:
    count, tree, types = len(workload.trace), workload.trace.tree, cluster.types
    concurrency = min(workload.concurrency or count, count)
    requests, waits, first_due = _requests(workload, concurrency)
    requests["logged"][np.asarray(logged.requests, np.intp)] = True
    base_s = [
        each.system.step_time.base_s(np.arange(_most_tokens(each, cluster.policy) + 1)) for each in types
    ]
    first_rows = accumulate(map(len, base_s), initial=0)
    parts = [_instances(each, cluster.policy, row) for each, row in zip(types, first_rows, strict=False)]
    instances: Table[Instance] = np.concatenate(parts).view(np.recarray)  # type: ignore[arg-type]
    instances["index"][:] = np.arange(len(instances))
    instances["logged"][list(logged.instances)] = True
    if cluster.router == "random":
        rng = np.random.default_rng(np.random.SeedSequence(workload.seed, spawn_key=(Stream.ROUTER,)))
        requests["instance"][:] = rng.integers(len(instances), size=count)
    ttft_slo_s, tpot_slo_s = np.nanmin(workload.slos, axis=0).tolist()
    sim = Sim(
        requests=requests,
        waits=waits,
        arrivals=single(
            Arrivals,
            overhead_s=workload.overhead_s,
            next_in_loop=concurrency,
            ends_first=concurrency < count or len(waits) > 0,
        ),
        router=single(
            Router,
            ties_in_turn=cluster.ties == "in_turn",
            **{name: cluster.router == name for name in ("round_robin", "random", "prefill_load")},
        ),
        instances=instances,
        clock=new_clock(len(instances)),
        running_links=table(Linked, count),
        prefill_links=table(Linked, count),
        block_phases=table(BlockPhase, len(instances) * BLOCK_TOKENS),
        base_times=table(BaseTime, sum(map(len, base_s)), step_s=np.concatenate(base_s)),
        hbm=_hbm(tree),
        dram=_pool(types, [each.memory.dram_gb for each in types], tree),
        nvme=_pool(types, [each.memory.nvme_gb for each in types], tree),
        log=new_log(logged),
        policy=switches(cluster.policy, own),
        ttft_slo_s=ttft_slo_s,
        tpot_slo_s=tpot_slo_s,
    )
    if first_due != NONE:
        arrivals.send(sim, first_due)
    return sim


def _requests(workload: Workload, concurrency: int) -> tuple[Table[Request], Table[Wait], int]:
    """The requests, their waits in order of the request that is waited for, and the first one that is due."""
    trace, rows = workload.trace, np.arange(len(workload.trace))
    waiting, earlier = (np.asarray(column, np.intp) for column in workload.waits[:2])
    if not ((earlier >= 0) & (earlier < waiting) & (waiting < len(rows))).all():
        raise ValueError("a request can only wait for an earlier row of the trace")
    by_earlier = np.argsort(earlier, kind="stable")
    delay_s = np.asarray(workload.waits.delay_s, float)
    waits = table(Wait, len(earlier), request=waiting[by_earlier], delay_s=delay_s[by_earlier])
    wait_rows = np.append(0, np.cumsum(np.bincount(earlier, minlength=len(rows))))
    unmet_waits = np.bincount(waiting, minlength=len(rows)) + (rows >= concurrency)

    if (unmet_waits[workload.send_s == np.inf] > 0).any():
        raise ValueError("a request that the caller sends cannot also wait for others, or for a closed loop")
    due = np.flatnonzero((unmet_waits == 0) & (workload.send_s < np.inf))
    due = np.append(due[np.argsort(workload.send_s[due], kind="stable")], NONE)
    next_due = np.full(len(rows), NONE)
    next_due[due[:-1]] = due[1:]
    requests = table(
        Request,
        len(rows),
        sent_s=workload.send_s,
        ttft_slo_s=np.array(workload.slos, float)[trace.class_id, 0],
        unmet_waits=unmet_waits,
        first_wait=wait_rows[:-1],
        end_wait=wait_rows[1:],
        next_due=next_due,
        input_tokens=trace.input_tokens,
        output_tokens=trace.output_tokens,
        estimate_factor=workload.estimate_factor,
        node=len(trace.tree.blocks) + rows,
        prefill_s=workload.overhead_s,
    )
    return requests, waits, int(due[0])


def _most_tokens(kind: InstanceType, policy: PolicyConfig) -> int:
    return max(kind.engine.token_budget, policy.max_token_budget)


def _instances(kind: InstanceType, policy: PolicyConfig, first_base_time: int) -> Table[Instance]:
    system, memory = kind.system, kind.memory
    steps = _most_tokens(kind, policy), kind.engine.async_scheduling
    sizes = kv_sizes(system, *steps)
    return table(
        Instance,
        kind.instances,
        longest_tokens=longest_tokens(system, *steps),
        token_budget=kind.engine.token_budget,
        most_tokens=_most_tokens(kind, policy),
        slots=kind.engine.slots,
        sizes=sizes,
        free_bytes=sizes.hbm_bytes,
        block_bytes=system.kv_bytes_per_token * BLOCK_TOKENS,
        first_base_time=first_base_time,
        mixed_s=system.step_time.mixed_ms / 1e3,
        pair_s=system.step_time.pair_ms / 1e3,
        kv_token_s=system.step_time.kv_token_ms / 1e3,
        decode_s=system.step_time.decode_ms / 1e3,
        estimator=policy_estimator(system.estimator, policy.guardband, policy.max_token_budget),
        api_request_s=system.api_request_s,
        api_token_s=system.api_token_s,
        async_scheduling=kind.engine.async_scheduling,
        prefix_caching=kind.engine.prefix_caching,
        dram_link=(*restore.link(memory.dram_latency_ms, memory.dram_gb_s), 0.0),
        nvme_link=(*restore.link(memory.nvme_latency_ms, memory.nvme_gb_s), 0.0),
    )


def _hbm(tree: PrefixTree) -> Hbm:
    """The tree's nodes come first, and then each request's own node, as a child of its prompt's last."""
    parent = np.concatenate([tree.parent, tree.leaf])
    blocks = np.concatenate([tree.blocks, np.full(len(tree.leaf), OWN_NODE_BLOCKS, np.int32)])
    nodes = table(Node, len(parent), parent=np.where(parent == NO_NODE, NONE, parent), blocks=blocks)
    # A request stays on one instance, so it needs an entry for each node of its path at most.
    return Hbm(nodes, table(Entry, len(tree.leaf) + sum(map(len, _levels(tree)))), single(SpareEntries))


def _levels(tree: PrefixTree) -> Iterator[NDArray[np.int32]]:
    """The last node of every prompt, then the parents of those, and so on to the top."""
    nodes = tree.leaf
    while len(nodes := nodes[nodes != NO_NODE]):
        yield nodes
        nodes = tree.parent[nodes]


def _pool(types: Sequence[InstanceType], sizes_gb: list[float], tree: PrefixTree) -> Pool:
    block_bytes, *others = {each.system.kv_bytes_per_token * BLOCK_TOKENS for each in types}
    size_bytes = sum(gb * 1e9 * each.instances for gb, each in zip(sizes_gb, types, strict=True))
    if size_bytes and others:
        raise ValueError("instance types can share a pool only if their KV blocks are alike")
    capacity_blocks = min(int(size_bytes // block_bytes), 2**62)
    return Pool(table(PoolRow, len(tree.blocks)), single(PoolUsage, capacity_blocks=capacity_blocks))
