"""Builds the engine's state as it is before the first arrival."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from cascade.config.schema import PolicyConfig
from cascade.policy import restore, routing
from cascade.policy.own import OwnRules
from cascade.policy.switches import Policy, policy_estimator, router_of, switches
from cascade.sim import arrivals
from cascade.sim.build_requests import build_replies, build_requests
from cascade.sim.cluster import Cluster, InstanceType
from cascade.sim.containers.array_heap import Item
from cascade.sim.containers.chain import Linked
from cascade.sim.containers.clock import new_clock
from cascade.sim.kv_size import kv_sizes, longest_tokens
from cascade.sim.log import LogFilter, new_log
from cascade.sim.records import NONE, Table, single, table
from cascade.sim.state import (
    APPROXIMATE,
    OWN_NODE_BLOCKS,
    PREFIX_INDEXES,
    Arrivals,
    BaseTime,
    BlockPhase,
    Candidate,
    Entry,
    Group,
    GroupRow,
    Groups,
    Handoff,
    Hbm,
    Instance,
    Kept,
    Member,
    Node,
    Now,
    Pool,
    PoolRow,
    PoolUsage,
    Router,
    Sim,
    SpareEntries,
)
from cascade.sim.workload import Workload
from cascade.traces.tree import BLOCK_TOKENS, NO_NODE, PrefixTree

_UNBOUNDED_BLOCKS = 2**62


def build(cluster: Cluster, workload: Workload, own: OwnRules, logged: LogFilter) -> Sim:
    count, tree, types = len(workload.trace), workload.trace.tree, cluster.types
    requests, waits, sessions, first_due = build_requests(workload)
    requests["logged"][np.asarray(logged.requests, np.intp)] = True
    base_s = [
        each.system.step_time.base_s(np.arange(_most_tokens(each, cluster.policy) + 1)) for each in types
    ]
    first_rows = accumulate(map(len, base_s), initial=0)
    parts = [_instances(each, cluster, row) for each, row in zip(types, first_rows, strict=False)]
    instances: Table[Instance] = np.concatenate(parts).view(np.recarray)  # type: ignore[arg-type]
    instances["index"][:] = np.arange(len(instances))
    instances["logged"][list(logged.instances)] = True
    most_decodes = np.minimum(instances["slots"], count)
    instances["decoding"]["first_row"] = most_decodes.cumsum() - most_decodes
    is_local = types[0].memory.pools == "local"
    instances["pool_owner"][:] = instances["index"] * is_local

    policy = switches(cluster.policy, own)
    router = _router(cluster, policy, workload.seed)
    # A request meets one instance, or with a hand-off two, and there needs a row for each node of its path.
    most_rows = _path_nodes(tree) * (2 if router.prefillers else 1)
    hbm_blocks = (instances["sizes"]["hbm_bytes"] // instances["block_bytes"]).astype(int)
    ttft_slo_s, tpot_slo_s = np.nanmin(workload.slos, axis=0).tolist()
    trace, has_groups = workload.trace, bool(cluster.policy.path or policy.tenant_queues)
    tenant = trace.class_id if trace.tenant_id is None else trace.tenant_id
    sim = Sim(
        members=table(Member, count, class_id=trace.class_id, tenant=tenant)
        if has_groups
        else table(Member, 0),
        tenants=_groups(tenant, len(instances), has_groups),
        conversations=_groups(trace.conversation, len(instances), own.has_session_state),
        kept=table(Kept, count if own.keep or policy.keep_s else 0),
        now=single(Now),
        requests=requests,
        waits=waits,
        sessions=sessions,
        replies=build_replies(tree),
        handoffs=table(Handoff, count if router.prefillers else 0),
        arrivals=single(
            Arrivals,
            overhead_s=workload.overhead_s,
            stop_s=workload.stop_s,
            next_in_loop=workload.concurrency or 0,
            ends_first=len(waits) > 0 or router.prefillers > 0,
        ),
        router=router,
        candidates=table(
            Candidate,
            len(instances),
            key=instances["index"],
            slots=instances["slots"],
            token_budget=instances["token_budget"],
            capacity_tokens=np.maximum(hbm_blocks * BLOCK_TOKENS, 1),
        ),
        placements=_pool(_index_blocks(router, hbm_blocks), tree, most_rows),
        active=_pool(
            [_UNBOUNDED_BLOCKS] * len(instances) * routing.reads_active_tokens(router.rule), tree, most_rows
        ),
        instances=instances,
        clock=new_clock(len(instances)),
        running_links=table(Linked, count),
        prefill_links=table(Linked, count),
        decodes=table(Item, most_decodes.sum()),
        block_phases=table(BlockPhase, len(instances) * BLOCK_TOKENS),
        base_times=table(BaseTime, sum(map(len, base_s)), step_s=np.concatenate(base_s)),
        hbm=_hbm(tree, most_rows),
        dram=_pool(_pool_blocks(types, [each.memory.dram_gb for each in types], is_local), tree, most_rows),
        nvme=_pool(_pool_blocks(types, [each.memory.nvme_gb for each in types], is_local), tree, most_rows),
        log=new_log(logged),
        policy=policy,
        ttft_slo_s=ttft_slo_s,
        tpot_slo_s=tpot_slo_s,
    )
    if first_due != NONE:
        arrivals.send(sim, first_due)
    return sim


def _router(cluster: Cluster, policy: Policy, seed: int) -> Router:
    """What a key leaves open is as the real router has it."""
    settings = cluster.settings
    rule = router_of(settings.router, policy, has_own_route=bool(policy.own.route))
    own_index = "approximate" if rule in (routing.LLM_D, routing.SGLANG) else "exact"
    own_delay_s = routing.LLM_D_REFRESH_S if rule == routing.LLM_D else 0.0
    return single(
        Router,
        rule=rule,
        takes_turns=settings.ties == "in_turn" or rule == routing.ROUND_ROBIN,
        seed=seed * 0x9E3779B1 % 2**32,  # so that the draws of nearby seeds do not overlap
        prefix_index=PREFIX_INDEXES.index(settings.prefix_index or own_index),
        signal_delay_s=own_delay_s if settings.signal_delay_s is None else settings.signal_delay_s,
        prefillers=sum(each.instances for each in cluster.types if each.prefills_only),
        prefill_min_tokens=settings.prefill_min_tokens,
    )


def _groups(ids: NDArray[np.integer], instances: int, is_used: bool) -> Groups:
    """A request meets the router, and two instances at most."""
    count = int(ids.max(initial=0)) + 1 if is_used else 0
    rows = min(count * (instances + 1), 3 * len(ids))
    return Groups(table(Group, count), table(GroupRow, rows), single(SpareEntries))


def _index_blocks(router: Router, hbm_blocks: NDArray[np.int64]) -> list[int]:
    """llm-d remembers as much as an instance's cache holds. SGLang's tree is far larger."""
    if router.prefix_index != APPROXIMATE:
        return []
    return [_UNBOUNDED_BLOCKS if router.rule == routing.SGLANG else blocks for blocks in hbm_blocks.tolist()]


def _most_tokens(kind: InstanceType, policy: PolicyConfig) -> int:
    return max(kind.engine.token_budget, policy.max_token_budget)


def _instances(kind: InstanceType, cluster: Cluster, first_base_time: int) -> Table[Instance]:
    system, memory, policy, settings = kind.system, kind.memory, cluster.policy, cluster.settings
    steps = _most_tokens(kind, policy), kind.engine.async_scheduling
    sizes = kv_sizes(system, *steps)
    return table(
        Instance,
        kind.instances,
        longest_tokens=longest_tokens(system, *steps),
        prefills_only=kind.prefills_only,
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
        step_model=system.step_time.model(),
        error=(policy.guardband if policy.correct_estimates else None) or 1.0,
        api_request_s=system.api_request_s,
        api_token_s=system.api_token_s,
        async_scheduling=kind.engine.async_scheduling,
        prefix_caching=kind.engine.prefix_caching,
        timed_writes=memory.timed_writes,
        dram_link=(*restore.link(memory.dram_latency_ms, memory.dram_gb_s), 0.0),
        nvme_link=(*restore.link(memory.nvme_latency_ms, memory.nvme_gb_s), 0.0),
        kv_link=(*restore.link(settings.kv_link_latency_ms, settings.kv_link_gb_s), 0.0),
    )


def _hbm(tree: PrefixTree, most_rows: int) -> Hbm:
    """The tree's nodes come first, and then each request's own node, as a child of its prompt's last."""
    parent = np.concatenate([tree.parent, tree.leaf])
    blocks = np.concatenate([tree.blocks, np.full(len(tree.leaf), OWN_NODE_BLOCKS, np.int32)])
    nodes = table(Node, len(parent), parent=np.where(parent == NO_NODE, NONE, parent), blocks=blocks)
    return Hbm(nodes, table(Entry, most_rows), single(SpareEntries))


def _path_nodes(tree: PrefixTree) -> int:
    """The nodes on all requests' paths, their own included."""
    nodes, count = tree.leaf if tree.reply_leaf is None else tree.reply_leaf, len(tree.leaf)
    while len(nodes := nodes[nodes != NO_NODE]):
        nodes, count = tree.parent[nodes], count + len(nodes)
    return count


def _pool_blocks(types: Sequence[InstanceType], sizes_gb: list[float], is_local: bool) -> list[int]:
    """Each instance's capacity, or that of the one pool to which they all add."""
    block_bytes = [each.system.kv_bytes_per_token * BLOCK_TOKENS for each in types]
    if is_local:
        own = [gb * 1e9 // size for gb, size in zip(sizes_gb, block_bytes, strict=True)]
        blocks = [count for count, each in zip(own, types, strict=True) for _ in range(each.instances)]
    else:
        size_bytes = sum(gb * 1e9 * each.instances for gb, each in zip(sizes_gb, types, strict=True))
        # A prefiller has its decoders' model, though at another width it may keep more copies of a block.
        if size_bytes and len(set(block_bytes)) > 1 and not types[-1].prefills_only:
            raise ValueError("instance types can share a pool only if their KV blocks are alike")
        blocks = [size_bytes // max(block_bytes)]
    return [min(int(count), _UNBOUNDED_BLOCKS) for count in blocks]


def _pool(capacity_blocks: list[int], tree: PrefixTree, most_rows: int) -> Pool:
    """It has a part for each of `capacity_blocks`. Rows take no memory until they are used."""
    nodes, owners = len(tree.blocks), len(capacity_blocks)
    return Pool(
        table(PoolRow, min(nodes * (owners + 1), nodes + most_rows)),
        table(PoolUsage, owners, capacity_blocks=np.array(capacity_blocks, int)),
        single(SpareEntries, unused=nodes),
    )
