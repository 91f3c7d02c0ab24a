"""A binary heap of requests, least (key, request) on top, in adjacent rows of a table.

Unlike `heap` it reads none of the requests' own rows, which in a large fleet have long left the CPU's caches.
But it needs a bound on its size, and takes a search to remove any request but the top one.
"""

from cascade.sim.records import Record, Table


class ArrayHeap(Record):
    first_row: int
    count: int


class Item(Record):
    key: int
    request: int


def top(heap: ArrayHeap, items: Table[Item]) -> Item:
    return items[heap.first_row]


def push(heap: ArrayHeap, items: Table[Item], r: int, key: int) -> None:
    heap.count += 1
    _fill(heap, items, heap.count - 1, r, key)


def remove(heap: ArrayHeap, items: Table[Item], r: int) -> None:
    first, gap = heap.first_row, 0
    while items[first + gap].request != r:
        gap += 1
    heap.count -= 1
    # The gap sinks to the bottom, where the last item most likely belongs.
    while 2 * gap + 1 < heap.count:
        left = items[first + 2 * gap + 1]
        child = 2 * gap + 1 + _is_before(items[first + 2 * gap + 2], left.request, left.key)
        _copy(items[first + child], items[first + gap])
        gap = child
    if gap < heap.count:  # or else the last item is the removed one, or has moved up already
        last = items[first + heap.count]
        _fill(heap, items, gap, last.request, last.key)


def _fill(heap: ArrayHeap, items: Table[Item], gap: int, r: int, key: int) -> None:
    """Put a request into a gap at the bottom, or as far above it as it belongs."""
    first = heap.first_row
    while gap and not _is_before(items[first + (gap - 1) // 2], r, key):
        _copy(items[first + (gap - 1) // 2], items[first + gap])
        gap = (gap - 1) // 2
    items[first + gap].request, items[first + gap].key = r, key


def _is_before(item: Item, r: int, key: int) -> bool:
    # With | and & the compiled code needs no branch, which the CPU could not predict.
    return (item.key < key) | ((item.key == key) & (item.request < r))


def _copy(source: Item, target: Item) -> None:
    target.key, target.request = source.key, source.request
