"""Everything that the engine knows. Throughout the engine, `r` is a request's row."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cascade.policy.budget import Estimator
from cascade.policy.switches import Policy
from cascade.policy.tiers import TIER_1
from cascade.sim.containers.chain import Chain, Linked
from cascade.sim.containers.clock import Wake
from cascade.sim.containers.heap import Heap, HeapNode
from cascade.sim.records import NONE, Record, Table


class Request(Record):
    arrival_s: float
    deadline_s: float
    input_tokens: int
    output_tokens: int  # only the engine's stopping rule may read this
    path_start: int  # its rows of `path`: the prompt's nodes, and last a node of its own for what follows
    path_end: int
    estimate_factor: float  # injected estimator error

    tier: int = TIER_1
    latest_start_s: float
    reusable_tokens: int  # the prefix that the estimate takes as free
    pending_tokens: int  # its part of the instance's prefill load
    computed_tokens: int  # while it decodes, these two lag by the steps since `decode_start_step`
    generated_tokens: int
    decode_start_step: int
    scheduled_tokens: int  # its chunk in the step under way
    private_blocks: int  # held in HBM but not shareable: a partial block, or a restore in flight
    staged_blocks: int  # the prefix that staging has brought to DRAM, whose last hop is paid for
    ready_s: float  # when its background transfer lands
    lost_tokens: int  # how far it had got when preempted
    settled_s: float  # its time is split by cause up to here...
    settled_stall_s: float  # ...when its instance had stalled for this long
    staged_at_dispatch: bool
    hopeful: bool
    decoding: bool
    evicted: bool  # preempted, and not yet admitted again

    rejected: bool
    instance: int
    first_token_s: float = math.nan
    finish_s: float = math.nan
    queue_s: float
    restore_s: float
    preemption_s: float
    prefill_s: float
    preemptions: int
    restored_tokens: int  # moved into HBM
    nvme_tokens: int  # read from NVMe
    # As of its first admission:
    cached_tokens: int
    decodes_seen: int
    context_seen_tokens: int


class Link(Record):
    latency_s: float
    s_per_byte: float
    free_s: float


class Instance(Record):
    index: int
    tier1: Heap  # waiting requests, by order key
    tier2: Heap
    hopeful: Chain  # those waiting in Tier 2 that may yet be promoted
    staging: Heap  # requests whose prefix is on its way to DRAM, by landing time
    running: Chain  # resident requests, oldest first
    prefilling: Chain  # those of them that do not decode yet
    decoding: Heap  # the others, by their last step
    num_running: int
    num_tier2_running: int
    num_requests: int  # routed here and unfinished
    pending_tokens: int
    context_tokens: int  # summed over its decodes
    hit_blocks: int  # the router's scratch

    empty_blocks: int
    evictable_blocks: int
    lru: Chain
    dram_link: Link
    nvme_link: Link

    stepping: bool
    steps: int
    compute_start_s: float  # of the step under way, after any stall
    stalled_s: float  # the sum of all stalls, up to `compute_start_s`
    prefill_tokens: int  # of the step under way
    attention_pairs: float
    due_s: float = math.inf  # when its decodes need the step to end
    gather_until_s: float
    preempted: bool  # in this step, which closes it to admissions
    tier1_blocked: bool  # in this step, for want of a slot or of HBM

    preemptions: int
    decode_preemptions: int
    spills: int
    demotions: int
    promotions: int


class PathRow(Record):
    node: int
    blocks: int
    entry: int  # valid while the request is resident


class Entry(Linked):
    """The first blocks of one node in one instance's HBM. It is in the LRU chain when it has no users."""

    node: int
    instance: int
    next_holder: int  # the same node's entry on another instance, or the next spare entry
    cached_blocks: int
    users: int


class Spare(Record):
    recycled: int = NONE
    unused: int  # the first row that has never been an entry


class Hbm(NamedTuple):
    """The prefix caches of all instances."""

    path: Table[PathRow]
    entries: Table[Entry]
    first_holder: NDArray[np.int64]  # by node
    spare: Spare


class PoolRow(Linked):
    cached_blocks: int


class PoolUsage(Record):
    capacity_blocks: int
    used_blocks: int
    lru: Chain


class Pool(NamedTuple):
    rows: Table[PoolRow]  # by node
    usage: PoolUsage


class Settings(Record):
    token_budget: int
    most_tokens: int  # to which a step may grow
    ttft_slo_s: float  # the tightest targets
    tpot_slo_s: float
    hbm_blocks: int
    slots: int
    block_bytes: float
    round_robin: bool
    mixed_s: float
    pair_s: float
    kv_token_s: float


class Sim(NamedTuple):
    requests: Table[Request]
    instances: Table[Instance]
    clock: Table[Wake]
    heap_nodes: Table[HeapNode]  # by request: it waits, is staged or decodes
    running_links: Table[Linked]
    watched_links: Table[Linked]  # by request: it is hopeful or prefilling
    block_phases: NDArray[np.int64]  # [instance, step % 16]: the decodes that need a new block then
    hbm: Hbm
    dram: Pool
    nvme: Pool
    base_s: NDArray[np.float64]  # step time by batched tokens
    settings: Settings
    policy: Policy
    estimator: Estimator
