"""Paged HBM with a prefix cache.

A cached block is pinned while a resident request's tokens include it. Other cached blocks are evicted
least recently released first, and tail first, so what is cached of any prompt is always a prefix of it.
"""

from cascade.sim.containers import chain
from cascade.sim.jit import inline, jit
from cascade.sim.records import NONE
from cascade.sim.state import Hbm, Instance, Request
from cascade.traces.tree import BLOCK_TOKENS


@jit
def blocks_for(tokens: int) -> int:
    return (tokens + BLOCK_TOKENS - 1) // BLOCK_TOKENS


@jit
def free_blocks(instance: Instance) -> int:
    return instance.empty_blocks + instance.evictable_blocks


@jit
def lookup(hbm: Hbm, instance: Instance, request: Request) -> tuple[int, int]:
    """How many of the request's first blocks are cached here, and how many of those are pinned."""
    cached = pinned = 0
    for row in range(request.path_start, request.path_end):
        e = _find(hbm, instance, hbm.path[row].node)
        if e == NONE:
            break
        cached += hbm.entries[e].cached_blocks
        if hbm.entries[e].users:
            pinned += hbm.entries[e].cached_blocks
    return cached, pinned


@jit
def pin(hbm: Hbm, instance: Instance, request: Request) -> None:
    for row in range(request.path_start, request.path_end):
        e = _find(hbm, instance, hbm.path[row].node)
        if e == NONE:
            e = _create(hbm, instance, hbm.path[row].node)
        elif hbm.entries[e].users == 0:
            chain.remove(instance.lru, hbm.entries, e)
            instance.evictable_blocks -= hbm.entries[e].cached_blocks
        hbm.entries[e].users += 1
        hbm.path[row].entry = e


@jit
def grow(hbm: Hbm, instance: Instance, request: Request, tokens: int) -> bool:
    """Hold a resident request's first `tokens` and cache their full blocks. False if there is no room."""
    partial = 1 if tokens % BLOCK_TOKENS else 0
    needed = _cache_prefix(hbm, request, tokens // BLOCK_TOKENS, False) + partial - request.private_blocks
    if needed > free_blocks(instance):
        return False
    allocate(hbm, instance, needed)
    _cache_prefix(hbm, request, tokens // BLOCK_TOKENS, True)
    request.private_blocks = partial
    return True


@jit
def release(hbm: Hbm, instance: Instance, request: Request) -> None:
    instance.empty_blocks += request.private_blocks
    request.private_blocks = 0
    for row in range(request.path_end - 1, request.path_start - 1, -1):
        e = hbm.path[row].entry
        entry = hbm.entries[e]
        entry.users -= 1
        if entry.users == 0 and entry.cached_blocks:
            chain.append(instance.lru, hbm.entries, e)
            instance.evictable_blocks += entry.cached_blocks
        elif entry.users == 0:
            _discard(hbm, e)


@inline
def allocate(hbm: Hbm, instance: Instance, blocks: int) -> None:
    """Take blocks, which must be free, evicting only when no empty one is left."""
    instance.empty_blocks -= blocks
    while instance.empty_blocks < 0:
        e = instance.lru.first
        evicted = min(-instance.empty_blocks, hbm.entries[e].cached_blocks)
        hbm.entries[e].cached_blocks -= evicted
        instance.evictable_blocks -= evicted
        instance.empty_blocks += evicted
        if hbm.entries[e].cached_blocks == 0:
            chain.remove(instance.lru, hbm.entries, e)
            _discard(hbm, e)


@inline
def _cache_prefix(hbm: Hbm, request: Request, blocks: int, commit: bool) -> int:
    """Count the request's first `blocks` that are not cached, and with `commit` mark them as cached."""
    missing = 0
    row = request.path_start
    while blocks > 0:
        entry = hbm.entries[hbm.path[row].entry]
        added = max(min(blocks, hbm.path[row].blocks) - entry.cached_blocks, 0)
        missing += added
        if commit:
            entry.cached_blocks += added
        blocks -= hbm.path[row].blocks
        row += 1
    return missing


@inline
def _find(hbm: Hbm, instance: Instance, node: int) -> int:
    e: int = hbm.first_holder[node]
    while e != NONE and hbm.entries[e].instance != instance.index:
        e = hbm.entries[e].next_holder
    return e


@inline
def _create(hbm: Hbm, instance: Instance, node: int) -> int:
    e = hbm.spare.recycled
    if e == NONE:
        e = hbm.spare.unused
        hbm.spare.unused += 1
    else:
        hbm.spare.recycled = hbm.entries[e].next_holder
    entry = hbm.entries[e]
    entry.node = node
    entry.instance = instance.index
    entry.next_holder = hbm.first_holder[node]
    hbm.first_holder[node] = e
    return e


@jit
def _discard(hbm: Hbm, e: int) -> None:
    entry = hbm.entries[e]
    holder = hbm.first_holder[entry.node]
    if holder == e:
        hbm.first_holder[entry.node] = entry.next_holder
    else:
        while hbm.entries[holder].next_holder != e:
            holder = hbm.entries[holder].next_holder
        hbm.entries[holder].next_holder = entry.next_holder
    entry.next_holder = hbm.spare.recycled
    hbm.spare.recycled = e
