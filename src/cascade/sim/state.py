"""Everything that the engine knows. Throughout the engine, `r` is a request's row."""

import math
from typing import NamedTuple

from cascade.policy.budget import Estimator
from cascade.policy.step_model import StepModel
from cascade.policy.switches import Policy
from cascade.policy.tiers import TIER_1
from cascade.sim.containers.array_heap import ArrayHeap, Item
from cascade.sim.containers.chain import Chain, Linked
from cascade.sim.containers.clock import Wake
from cascade.sim.containers.heap import Heap, HeapNode
from cascade.sim.kv_size import KvSizes
from cascade.sim.log import Log
from cascade.sim.records import NONE, Int32, Record, Table

# The size of a request's own node, which holds whatever follows its prompt's full blocks.
OWN_NODE_BLOCKS = 2**30
# Where a request stands in a hand-off. One that has none, or is past it, is at the first.
LOCAL, AT_PREFILLER, AWAITS_PULL, PULLING = range(4)
# What a router knows of the caches.
PREFIX_INDEXES = ("exact", "approximate", "none")
EXACT, APPROXIMATE = 0, 1


class Request(HeapNode):
    """It is in one heap at a time: it is due, waits or is staged."""

    entry: Int32  # while it is resident, the HBM entry of its own node
    prompt_entry: Int32  # and that of its prompt's last node, or its own if there is none

    sent_s: float  # until it is sent, the earliest time at which it may be
    ttft_slo_s: float
    tpot_slo_s: float
    reply_delay_s: float  # from its last token until the caller that added it hears of it
    unmet_waits: Int32  # how many ends of other requests it still waits for
    first_wait: Int32  # `sim.waits`, from this row up to `end_wait`, has the requests that wait for it
    end_wait: Int32
    next_due: Int32 = NONE  # among the requests that wait for no other, the one that is sent next
    session: Int32  # what a closed loop counts
    conversation: Int32  # what the session router keeps together

    arrival_s: float  # when it reaches the router, and once routed, when it reaches its instance's scheduler
    deadline_s: float  # for its first token
    input_tokens: Int32
    output_tokens: Int32  # no scheduling decision may read this
    estimate_factor: float  # an error that is put into its estimate on purpose
    node: Int32  # its own node of the prefix tree, below those of its prompt
    path_blocks: Int32  # in the nodes above that one
    stage: Int32

    tier: Int32 = TIER_1
    latest_start_s: float
    queued_estimate_s: float
    queued_tokens: Int32  # its part of the instance's `waiting_tokens`
    reusable_tokens: Int32  # the prefix that the estimate takes as free
    pending_tokens: Int32  # its part of the instance's prefill load
    routed_tokens: Int32
    computed_tokens: Int32  # while it decodes, these two lag by the steps since `decode_start_step`
    generated_tokens: Int32
    decode_start_step: int
    scheduled_tokens: Int32  # its chunk in the scheduled step
    private_bytes: int  # held in HBM but not shareable: a partial block, a restore, a window or a state
    staged_blocks: Int32  # the prefix that staging has brought to DRAM, whose last hop is paid for
    ready_s: float  # when its background transfer lands
    lost_tokens: Int32  # how far it had got when it was preempted
    settled_s: float  # its time has been split by cause up to here
    settled_stall_s: float  # how long its instance had stalled in all, at that time
    staged_at_dispatch: bool
    promotable: bool
    reordered: bool  # it waits in Tier 1, and is asked for its key again
    in_tenant_queue: bool
    routed: bool
    started: bool  # it has been admitted at this instance
    decoding: bool
    fills_window: bool  # it decodes, and still takes blocks in the layers with a sliding window
    finishing: bool  # its last token has been scheduled
    evicted: bool  # preempted, and not yet admitted again
    added: bool  # by the caller, who is told of its reply
    logged: bool

    rejected: bool
    instance: Int32
    first_token_s: float = math.nan
    finish_s: float = math.nan
    queue_s: float
    restore_s: float
    preemption_s: float
    prefill_s: float
    handoff_s: float
    preemptions: Int32
    restored_tokens: int  # moved into HBM
    nvme_tokens: int  # read from NVMe
    # As of its first admission:
    cached_tokens: Int32
    decodes_seen: Int32
    context_seen_tokens: int


class Member(Record):
    """Whose a request is. Only a policy file, and `policy.tenant_queues`, ask."""

    class_id: Int32
    tenant: Int32
    # Its rows of `sim.tenants` and `sim.conversations`: the router's, and then its instance's.
    tenant_row: Int32
    conversation_row: Int32


class GroupRow(Record):
    """A tenant or a conversation, as one instance or the router knows it."""

    owner: Int32
    other: Int32  # the same group's row for another owner
    waiting: Chain  # of a tenant, with `policy.tenant_queues`


class Group(Record):
    first_row: Int32 = NONE


class Kept(HeapNode):
    """A request whose cached blocks stay pinned though it is not resident. Its key is when that ends."""

    entry: Int32 = NONE


class Now(Record):
    time_s: float  # of the event that the loop is at


class Wait(Record):
    """`request` is sent no sooner than `delay_s` after the request that owns this row has ended."""

    request: int
    delay_s: float


class Session(Record):
    """In a closed loop. `sim.waits`, from `first_wait` up to `end_wait`, has the requests that open it."""

    unfinished: Int32
    first_wait: Int32
    end_wait: Int32


class Reply(Record):
    """Where a request's reply lies in the prefix tree, if a later prompt goes on from it."""

    node: Int32  # the last that the prompt and the reply together fill, or NONE
    path_blocks: Int32


class Handoff(HeapNode):
    """A request whose prompt another instance computes. It is in that one's heap while it is pulled."""

    prefiller: Int32 = NONE
    decoder: Int32
    deadline_s: float  # the request's own, since the prefiller is given an earlier one
    # As its prefill ended:
    entry: Int32
    tier: Int32
    private_bytes: int


class Arrivals(Record):
    due: Heap  # by time: requests that are on their way, and replies on their way to the caller
    overhead_s: float  # from a request's sending to its arrival
    stop_s: float  # nothing is sent from then on
    next_in_loop: int  # the session that a closed loop starts when the next one ends
    ended: int
    # Where an end sends other requests, the steps that end at an instant go before its arrivals.
    ends_first: bool


class Router(Record):
    rule: int  # of `cascade.policy.routing`
    takes_turns: bool  # in a tie
    seed: int
    prefix_index: int
    signal_delay_s: float  # between its readings of the loads. With 0, it reads them for each request
    readings: int  # so far
    prefillers: int  # this many of the last instances
    prefill_min_tokens: int  # that a decoder must lack, for a prefiller to be used
    routed: int  # requests so far, the rejected ones included
    routed_prefills: int
    fewest_requests: int  # no instance has fewer than this


class Candidate(Record):
    """The fields of `cascade.policy.routing.Candidate`."""

    eligible: bool
    key: int
    requests: int
    waiting: int
    kv_usage: float
    pending_tokens: int
    active_tokens: int
    shared_tokens: int
    hbm_tokens: int
    dram_tokens: int
    nvme_tokens: int
    slots: int
    token_budget: int
    capacity_tokens: int
    own_cost: float


class Link(Record):
    latency_s: float
    s_per_byte: float
    free_s: float


class Instance(Record):
    # What the router reads comes first, so that it lies in one cache line.
    num_requests: int  # routed here and unfinished
    pending_tokens: int  # that their prefills have yet to compute
    # Only Dynamo's router and `cache_first` read these two.
    active_tokens: int  # in their prompts
    routed_tokens: int  # uncached when they were routed, until their prefills end
    longest_tokens: int  # of a prompt and its reply together
    prefills_only: bool

    # These are set by the instance's type.
    index: int
    token_budget: int
    most_tokens: int  # a step may grow from the token budget to this size
    slots: int
    sizes: KvSizes
    block_bytes: float  # over all layers, as the pools keep it
    first_base_time: int  # its row of `sim.base_times` for a step of no tokens
    mixed_s: float  # these four are the other terms of `StepTime`
    pair_s: float
    kv_token_s: float
    decode_s: float
    estimator: Estimator
    step_model: StepModel
    api_request_s: float
    api_token_s: float
    async_scheduling: bool
    prefix_caching: bool
    timed_writes: bool
    pool_owner: int  # which part of the pools is its own
    logged: bool

    tier1: Heap  # waiting requests, by order key
    tier2: Heap
    promotable: Chain  # those waiting in Tier 2 that may yet return to Tier 1
    reordered: Chain  # those waiting in Tier 1 whose keys may have changed
    staging: Heap  # requests whose prefix is on its way to DRAM, by landing time
    running: Chain  # resident requests, oldest first
    prefilling: Chain  # those of them that do not decode yet
    decoding: ArrayHeap  # the others, by their last step, or the earlier one at which their window is full
    sampled: Chain  # those whose prefill or reply ends with the step in flight
    num_promotable: int
    num_reordered: int
    waiting_tokens: int  # that the two queues would have to compute
    num_running: int
    num_tier2_running: int
    context_tokens: int  # summed over its decodes

    free_bytes: int  # of HBM, that no resident holds
    evictable_blocks: int  # cached in that free part
    lru: Chain
    kept: Heap
    dram_link: Link
    nvme_link: Link
    kv_link: Link  # to other instances
    num_held: int  # of a prefiller: the prompts that its decoders have yet to pull
    pulls: Heap  # those whose transfers have started, by when they end
    api_free_s: float  # when its API server will have passed on all that it has been sent

    # The scheduled step is the one that was planned last. It is the one in flight, or with async scheduling
    # the one after that.
    steps: int  # before it
    step_start_s: float  # if there is none, when the last one ends
    compute_start_s: float  # after any stall
    step_end_s: float = math.inf  # infinite if there is none
    stall_end_s: float  # of the last stall before it
    stalled_s: float  # the sum of all stalls, up to `compute_start_s`
    prefill_tokens: int  # of the scheduled step
    attention_pairs: float
    # Those of its prefill tokens that end a hand-off, which cost what a decode does, and their contexts.
    pulled: int
    pulled_context_tokens: int
    due_s: float = math.inf  # when its decodes need the step to end
    gather_until_s: float
    retried_s: float = -math.inf  # when it last tried a step again at once
    preempted: bool  # in this step, which closes it to admissions
    tier1_blocked: bool  # in this step, for want of a slot or of HBM

    # What it observes, where the policy reads step times.
    error: float  # of the step model
    predicted_s: float  # for the scheduled step, if it has prefills
    in_flight_predicted_s: float  # likewise for the step in flight...
    in_flight_s: float  # ...and what that one takes
    prefix_tokens: int  # of the first prefill in line
    prefilled_tokens: int
    recent_tokens: float  # in the prompts of the requests that finished lately...
    missed_tokens: float  # ...and of those that missed only their TPOT

    preemptions: int
    decode_preemptions: int
    spills: int
    demotions: int
    promotions: int


class BaseTime(Record):
    step_s: float


class BlockPhase(Record):
    size_bytes: int


class Node(Record):
    """A run of blocks in the prefix tree."""

    parent: Int32
    blocks: Int32
    first_holder: Int32 = NONE  # its entry in some instance's HBM


class Entry(Linked):
    """The first blocks of one node in one instance's HBM. It is in the LRU chain when it has no users."""

    node: Int32
    blocks: Int32  # the node's
    parent: Int32  # the entry of the node's parent, which outlives this one
    instance: Int32
    next_holder: Int32  # the same node's entry on another instance, or the next spare entry
    previous_holder: Int32
    cached_blocks: Int32
    users: Int32


class SpareEntries(Record):
    recycled: int = NONE
    unused: int  # the first row that has never been an entry


class Hbm(NamedTuple):
    """The prefix caches of all instances."""

    nodes: Table[Node]
    entries: Table[Entry]
    spare: SpareEntries


class PoolRow(Linked):
    """The first blocks of one node in one owner's part of a pool."""

    cached_blocks: Int32
    owner: Int32
    other: Int32  # the same node's row for another owner, or 0
    users: Int32  # only `pools.hold` counts them


class PoolUsage(Record):
    capacity_blocks: int
    used_blocks: int
    lru: Chain


class Pool(NamedTuple):
    rows: Table[PoolRow]  # one for each node, and then those of the nodes that several owners hold
    usage: Table[PoolUsage]  # by owner
    spare: SpareEntries


class Groups(NamedTuple):
    groups: Table[Group]
    rows: Table[GroupRow]
    spare: SpareEntries


class Sim(NamedTuple):
    requests: Table[Request]
    waits: Table[Wait]
    # Each of these seven is empty in a run that has no use for it.
    members: Table[Member]
    tenants: Groups
    conversations: Groups
    kept: Table[Kept]
    sessions: Table[Session]
    replies: Table[Reply]
    handoffs: Table[Handoff]
    now: Now
    arrivals: Arrivals
    router: Router
    candidates: Table[Candidate]  # by instance
    placements: Pool  # the router's own index, with a part for each instance
    active: Pool  # likewise, the blocks of unfinished prompts. Only two routers keep it
    instances: Table[Instance]
    clock: Table[Wake]
    running_links: Table[Linked]  # by request: it is resident, or in its tenant's queue
    prefill_links: Table[Linked]  # by request: it is promotable, reordered, prefilling or sampled
    decodes: Table[Item]  # for the heaps of `Instance.decoding`, a row for each slot
    block_phases: Table[BlockPhase]  # at 16 × instance + step % 16: what the decodes take in new blocks then
    base_times: Table[BaseTime]  # for each instance type, by batched tokens
    hbm: Hbm
    dram: Pool
    nvme: Pool
    log: Log
    policy: Policy
    ttft_slo_s: float  # the tightest targets among the declared classes
    tpot_slo_s: float
