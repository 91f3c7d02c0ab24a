"""Caches of prompts' full blocks outside HBM, which evict LRU and tail first.

They are the DRAM and NVMe pools, and a router's own indexes of where it has sent prompts. Each `owner` has its own part
of a pool. A pool that the cluster shares has one owner.
"""

from cascade.sim.containers import chain
from cascade.sim.records import NONE, Table, prefetch
from cascade.sim.state import Node, Pool, Request

_ROWS_AHEAD = 16


def lookup(pool: Pool, owner: int, nodes: Table[Node], request: Request) -> int:
    """How many of the request's first blocks the pool holds."""
    node, start = _last_node(pool, owner, nodes, request), request.path_blocks
    while node != NONE:
        start -= nodes[node].blocks
        row = _find(pool, owner, node)
        if row != NONE and pool.rows[row].cached_blocks:  # then all before it are there too
            return start + pool.rows[row].cached_blocks
        node = nodes[node].parent
    return 0


def store(pool: Pool, owner: int, nodes: Table[Node], request: Request, blocks: int) -> int:
    """Add the request's first `blocks`, and mark all that the pool holds of it as just used. Count those added."""
    usage = pool.usage[owner]
    node, start, before = _last_node(pool, owner, nodes, request), request.path_blocks, usage.used_blocks
    while node != NONE:
        start -= nodes[node].blocks
        row = _find(pool, owner, node)
        held = 0 if row == NONE else pool.rows[row].cached_blocks
        if held:
            chain.remove(usage.lru, pool.rows, row)
        wanted = max(held, min(blocks - start, nodes[node].blocks))
        if wanted:
            row = _create(pool, owner, node) if row == NONE else row
            chain.append(usage.lru, pool.rows, row)
            pool.rows[row].cached_blocks = wanted
            usage.used_blocks += wanted - held
        node = nodes[node].parent
    added = usage.used_blocks - before
    while usage.used_blocks > usage.capacity_blocks:
        oldest = pool.rows[usage.lru.first]
        # Rows are numbered by first use, so the next to go are mostly a little further on.
        prefetch(pool.rows[min(usage.lru.first + _ROWS_AHEAD, len(pool.rows) - 1)])
        evicted = min(usage.used_blocks - usage.capacity_blocks, oldest.cached_blocks)
        oldest.cached_blocks -= evicted
        usage.used_blocks -= evicted
        if oldest.cached_blocks == 0:
            chain.remove(usage.lru, pool.rows, usage.lru.first)
    return min(added, usage.capacity_blocks)


def hold(pool: Pool, owner: int, nodes: Table[Node], request: Request, change: int) -> int:
    """Add a user to the request's blocks, or with -1 take one away. Count the blocks that have other users.

    A pool that is kept this way holds a block just while it has users, and is never given to `store`.
    """
    node, shared_blocks = _last_node(pool, owner, nodes, request), 0
    while node != NONE:
        index = _find(pool, owner, node)
        row = pool.rows[_create(pool, owner, node) if index == NONE else index]
        if min(row.users, row.users + change):
            shared_blocks += nodes[node].blocks
        row.users += change
        row.cached_blocks = nodes[node].blocks if row.users else 0
        node = nodes[node].parent
    return shared_blocks


def _last_node(pool: Pool, owner: int, nodes: Table[Node], request: Request) -> int:
    """The node with the request's last known block. A pool that is turned off need not look at any."""
    return nodes[request.node].parent if pool.usage[owner].capacity_blocks else NONE


def _find(pool: Pool, owner: int, node: int) -> int:
    row = node
    while pool.rows[row].owner != owner:
        row = pool.rows[row].other
        if row == 0:
            return NONE
    return row


def _create(pool: Pool, owner: int, node: int) -> int:
    row = node
    if pool.rows[node].cached_blocks:
        row = pool.spare.unused
        pool.spare.unused += 1
        pool.rows[row].other = pool.rows[node].other
        pool.rows[node].other = row
    pool.rows[row].owner = owner
    return row
