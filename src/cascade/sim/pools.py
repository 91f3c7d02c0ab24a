"""The cluster-wide DRAM and NVMe pools. They hold prompts' full blocks, and evict LRU and tail first."""

from cascade.sim.containers import chain
from cascade.sim.records import NONE, Table
from cascade.sim.state import Node, Pool, Request
from cascade.traces.tree import BLOCK_TOKENS


def lookup(pool: Pool, nodes: Table[Node], request: Request) -> int:
    """How many of the prompt's first blocks the pool holds."""
    node, start = _last_node(pool, nodes, request), request.input_tokens // BLOCK_TOKENS
    while node != NONE:
        start -= nodes[node].blocks
        if pool.rows[node].cached_blocks:  # then all before it are there too
            return start + pool.rows[node].cached_blocks
        node = nodes[node].parent
    return 0


def store(pool: Pool, nodes: Table[Node], request: Request, blocks: int) -> None:
    """Add the prompt's first `blocks`, and mark all that the pool holds of it as just used."""
    usage = pool.usage
    node, start = _last_node(pool, nodes, request), request.input_tokens // BLOCK_TOKENS
    while node != NONE:
        start -= nodes[node].blocks
        held = pool.rows[node].cached_blocks
        if held:
            chain.remove(usage.lru, pool.rows, node)
        wanted = max(held, min(blocks - start, nodes[node].blocks))
        if wanted:
            chain.append(usage.lru, pool.rows, node)
        pool.rows[node].cached_blocks = wanted
        usage.used_blocks += wanted - held
        node = nodes[node].parent
    while usage.used_blocks > usage.capacity_blocks:
        oldest = pool.rows[usage.lru.first]
        evicted = min(usage.used_blocks - usage.capacity_blocks, oldest.cached_blocks)
        oldest.cached_blocks -= evicted
        usage.used_blocks -= evicted
        if oldest.cached_blocks == 0:
            chain.remove(usage.lru, pool.rows, usage.lru.first)


def _last_node(pool: Pool, nodes: Table[Node], request: Request) -> int:
    """The node with the prompt's last full block. A pool that is turned off need not look at any."""
    return nodes[request.node].parent if pool.usage.capacity_blocks else NONE
