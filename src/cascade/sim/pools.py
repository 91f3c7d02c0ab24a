"""The cluster-wide DRAM and NVMe pools. They hold prompts' full blocks, and evict LRU and tail first."""

from cascade.sim.containers import chain
from cascade.sim.jit import jit
from cascade.sim.records import Table
from cascade.sim.state import PathRow, Pool, Request


@jit
def lookup(pool: Pool, path: Table[PathRow], request: Request) -> int:
    """How many of the prompt's first blocks the pool holds."""
    cached = 0
    for row in range(request.path_start, request.path_end - 1):
        cached += pool.rows[path[row].node].cached_blocks
    return cached


@jit
def store(pool: Pool, path: Table[PathRow], request: Request, blocks: int) -> None:
    """Add the prompt's first `blocks`, and mark all that the pool holds of it as just used."""
    usage = pool.usage
    start = 0
    for row in range(request.path_start, request.path_end - 1):
        start += path[row].blocks
    for row in range(request.path_end - 2, request.path_start - 1, -1):
        start -= path[row].blocks
        node = path[row].node
        held = pool.rows[node].cached_blocks
        if held:
            chain.remove(usage.lru, pool.rows, node)
        wanted = max(held, min(blocks - start, path[row].blocks))
        if wanted:
            chain.append(usage.lru, pool.rows, node)
        pool.rows[node].cached_blocks = wanted
        usage.used_blocks += wanted - held
    while usage.used_blocks > usage.capacity_blocks:
        oldest = pool.rows[usage.lru.first]
        evicted = min(usage.used_blocks - usage.capacity_blocks, oldest.cached_blocks)
        oldest.cached_blocks -= evicted
        usage.used_blocks -= evicted
        if oldest.cached_blocks == 0:
            chain.remove(usage.lru, pool.rows, usage.lru.first)
