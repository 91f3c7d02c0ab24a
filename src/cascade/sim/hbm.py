"""Paged HBM with a prefix cache.

A cached block is pinned while a resident request's tokens include it. Other cached blocks are evicted
least recently released first, and tail first, so what is cached of any prompt is always a prefix of it.
A walk from a request's own node towards the top of the tree can thus stop at the first cached block.
"""

from cascade.sim.containers import chain
from cascade.sim.records import NONE, prefetch
from cascade.sim.state import OWN_NODE_BLOCKS, Hbm, Instance, Request
from cascade.traces.tree import BLOCK_TOKENS


def blocks_for(tokens: int) -> int:
    return (tokens + BLOCK_TOKENS - 1) // BLOCK_TOKENS


def free_blocks(instance: Instance) -> int:
    return instance.empty_blocks + instance.evictable_blocks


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
        elif entry.users == 0:  # it is new
            parent = hbm.nodes[entry.node].parent
            entry.parent = NONE if parent == NONE else _find_or_create(hbm, instance, parent)
        entry.users += 1
        e = entry.parent
    parent = hbm.entries[request.entry].parent
    request.prompt_entry = request.entry if parent == NONE else parent


def grow(hbm: Hbm, instance: Instance, request: Request, tokens: int) -> bool:
    """Hold a resident request's first `tokens` and cache their full blocks. False if there is no room."""
    shared = tokens // BLOCK_TOKENS if instance.prefix_caching else 0
    private = blocks_for(tokens) - shared
    needed = _cache_prefix(hbm, request, shared, False) + private - request.private_blocks
    if needed > free_blocks(instance):
        return False
    allocate(hbm, instance, needed)
    _cache_prefix(hbm, request, shared, True)
    request.private_blocks = private
    return True


def release(hbm: Hbm, instance: Instance, request: Request) -> None:
    """Unpin the request's blocks, tail first. Its full blocks stay cached."""
    instance.empty_blocks += request.private_blocks
    request.private_blocks = 0
    e = request.entry
    while e != NONE:
        entry = hbm.entries[e]
        entry.users -= 1
        if entry.users == 0 and entry.cached_blocks:
            chain.append(instance.lru, hbm.entries, e)
            instance.evictable_blocks += entry.cached_blocks
        elif entry.users == 0:
            _discard(hbm, e)
        e = entry.parent


def allocate(hbm: Hbm, instance: Instance, blocks: int) -> None:
    """Take blocks, which must be free, evicting only when no empty one is left."""
    instance.empty_blocks -= blocks
    while instance.empty_blocks < 0:
        e = instance.lru.first
        evicted = min(-instance.empty_blocks, hbm.entries[e].cached_blocks)
        hbm.entries[e].cached_blocks -= evicted
        instance.evictable_blocks -= evicted
        instance.empty_blocks += evicted
        if hbm.entries[e].next != NONE:
            prefetch(hbm.entries[hbm.entries[e].next])
        if hbm.entries[e].cached_blocks == 0:
            chain.remove(instance.lru, hbm.entries, e)
            _discard(hbm, e)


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
    return request.input_tokens // BLOCK_TOKENS + OWN_NODE_BLOCKS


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
