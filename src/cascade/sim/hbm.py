"""Paged HBM with a prefix cache.

A cached block is pinned while a resident request's tokens include it. Other cached blocks are evicted
least recently released first, and tail first, so what is cached of any prompt is always a prefix of it.
A walk from a request's own node towards the top of the tree can thus stop at the first cached block.

The prefix cache is of the layers with full attention. A sliding window or a state is private to a resident.
"""

from cascade.sim.containers import chain
from cascade.sim.kv_size import prefill_bytes
from cascade.sim.records import NONE, prefetch
from cascade.sim.state import OWN_NODE_BLOCKS, Hbm, Instance, Reply, Request
from cascade.traces.tree import BLOCK_TOKENS


def held_bytes(instance: Instance) -> int:
    return instance.sizes.hbm_bytes - instance.free_bytes


def lookup(hbm: Hbm, instance: Instance, request: Request, pinned_only: bool) -> int:
    """How many of the request's first blocks are cached here, or with `pinned_only` are pinned too."""
    node, start = request.node, _end_of_path(request)
    while node != NONE:
        start -= hbm.nodes[node].blocks
        e = _find(hbm, instance, node)
        if e != NONE and hbm.entries[e].cached_blocks and (hbm.entries[e].users or not pinned_only):
            return start + hbm.entries[e].cached_blocks
        node = hbm.nodes[node].parent
    return 0


def pin(hbm: Hbm, instance: Instance, request: Request) -> None:
    """Keep what is cached of the request from eviction, and give each node of its path an entry."""
    e = request.entry = _find_or_create(hbm, instance, request.node)
    while e != NONE:
        entry = hbm.entries[e]
        if entry.users == 0 and entry.cached_blocks:
            chain.remove(instance.lru, hbm.entries, e)
            instance.evictable_blocks -= entry.cached_blocks
            instance.free_bytes -= entry.cached_blocks * instance.sizes.full_block_bytes
        elif entry.users == 0:  # it is new
            parent = hbm.nodes[entry.node].parent
            entry.parent = NONE if parent == NONE else _find_or_create(hbm, instance, parent)
        entry.users += 1
        e = entry.parent
    parent = hbm.entries[request.entry].parent
    request.prompt_entry = request.entry if parent == NONE else parent


def grow(hbm: Hbm, instance: Instance, request: Request, tokens: int) -> bool:
    """Hold a prefill's first `tokens` and cache their full blocks. False if there is no room."""
    shared, block_bytes = _shared_blocks(instance, tokens), instance.sizes.full_block_bytes
    private_bytes = prefill_bytes(instance.sizes, tokens) - shared * block_bytes
    needed = _cache_prefix(hbm, request, shared, False) * block_bytes + private_bytes - request.private_bytes
    if needed > instance.free_bytes:
        return False
    allocate(hbm, instance, needed)
    _cache_prefix(hbm, request, shared, True)
    request.private_bytes = private_bytes
    return True


def hold(hbm: Hbm, instance: Instance, request: Request, size_bytes: int) -> None:
    """Add to what a resident holds in private, or with a negative size take from it."""
    allocate(hbm, instance, size_bytes)
    request.private_bytes += size_bytes


def cache_decoded(hbm: Hbm, instance: Instance, request: Request, tokens: int) -> None:
    """Cache the full blocks of a decode's first `tokens`, which it has held in private."""
    blocks = _cache_prefix(hbm, request, _shared_blocks(instance, tokens), True)
    request.private_bytes -= blocks * instance.sizes.full_block_bytes


def release(hbm: Hbm, instance: Instance, request: Request) -> None:
    """Unpin the request's blocks, tail first. Its full blocks stay cached."""
    unpin(hbm, instance, request.entry, request.private_bytes)
    request.private_bytes = 0


def follow_reply(hbm: Hbm, instance: Instance, request: Request, reply: Reply) -> None:
    """Put a finished request's own node below its reply, so that its decoded blocks are cached in the tree."""
    own = hbm.entries[request.entry]
    e = own.parent
    request.private_bytes += own.cached_blocks * instance.sizes.full_block_bytes  # after a preemption
    own.cached_blocks = own.users = 0
    _discard(hbm, request.entry)
    hbm.nodes[request.node].parent, request.path_blocks = reply.node, reply.path_blocks
    pin(hbm, instance, request)
    while e != NONE:  # that pinned its prompt a second time
        hbm.entries[e].users -= 1
        e = hbm.entries[e].parent


def unpin(hbm: Hbm, instance: Instance, e: int, private_bytes: int) -> None:
    """Release a path from its last entry, and what was held in private beside it."""
    instance.free_bytes += private_bytes
    while e != NONE:
        entry = hbm.entries[e]
        entry.users -= 1
        if entry.users == 0 and entry.cached_blocks:
            chain.append(instance.lru, hbm.entries, e)
            instance.evictable_blocks += entry.cached_blocks
            instance.free_bytes += entry.cached_blocks * instance.sizes.full_block_bytes
        elif entry.users == 0:
            _discard(hbm, e)
        e = entry.parent
    _evict(hbm, instance)  # where every layer slides, a cached prompt can be larger than its window was


def allocate(hbm: Hbm, instance: Instance, size_bytes: int) -> None:
    """Take room, which must be free."""
    instance.free_bytes -= size_bytes
    _evict(hbm, instance)


def _evict(hbm: Hbm, instance: Instance) -> None:
    """Evict just the cached blocks that the free part of HBM has no room for."""
    block_bytes = instance.sizes.cached_block_bytes
    while instance.evictable_blocks * block_bytes > instance.free_bytes:
        e = instance.lru.first
        excess = instance.evictable_blocks - instance.free_bytes // block_bytes
        evicted = min(excess, hbm.entries[e].cached_blocks)
        hbm.entries[e].cached_blocks -= evicted
        instance.evictable_blocks -= evicted
        if hbm.entries[e].next != NONE:
            prefetch(hbm.entries[hbm.entries[e].next])
        if hbm.entries[e].cached_blocks == 0:
            chain.remove(instance.lru, hbm.entries, e)
            _discard(hbm, e)


def _shared_blocks(instance: Instance, tokens: int) -> int:
    return tokens // BLOCK_TOKENS if instance.prefix_caching else 0


def _cache_prefix(hbm: Hbm, request: Request, blocks: int, commit: bool) -> int:
    """Count the request's first `blocks` that are not cached, and with `commit` mark them as cached."""
    missing = 0
    e, start = request.entry, _end_of_path(request)
    while e != NONE:
        entry = hbm.entries[e]
        start -= entry.blocks
        added = max(min(blocks - start, entry.blocks) - entry.cached_blocks, 0)
        missing += added
        e = NONE if entry.cached_blocks else entry.parent
        if commit:
            entry.cached_blocks += added
    return missing


def _end_of_path(request: Request) -> int:
    """The blocks from the top of the tree to the end of the request's own node."""
    return request.path_blocks + OWN_NODE_BLOCKS


def _find_or_create(hbm: Hbm, instance: Instance, node: int) -> int:
    e = _find(hbm, instance, node)
    return _create(hbm, instance, node) if e == NONE else e


def _find(hbm: Hbm, instance: Instance, node: int) -> int:
    e = hbm.nodes[node].first_holder
    while e != NONE and hbm.entries[e].instance != instance.index:
        e = hbm.entries[e].next_holder
    return e


def _create(hbm: Hbm, instance: Instance, node: int) -> int:
    e = hbm.spare.recycled
    if e == NONE:
        e = hbm.spare.unused
        hbm.spare.unused += 1
    else:
        hbm.spare.recycled = hbm.entries[e].next_holder
    entry = hbm.entries[e]
    entry.node = node
    entry.blocks = hbm.nodes[node].blocks
    entry.instance = instance.index
    entry.previous_holder, entry.next_holder = NONE, hbm.nodes[node].first_holder
    if entry.next_holder != NONE:
        hbm.entries[entry.next_holder].previous_holder = e
    hbm.nodes[node].first_holder = e
    return e


def _discard(hbm: Hbm, e: int) -> None:
    entry = hbm.entries[e]
    if entry.previous_holder == NONE:
        hbm.nodes[entry.node].first_holder = entry.next_holder
    else:
        hbm.entries[entry.previous_holder].next_holder = entry.next_holder
    if entry.next_holder != NONE:
        hbm.entries[entry.next_holder].previous_holder = entry.previous_holder
    entry.next_holder = hbm.spare.recycled
    hbm.spare.recycled = e
