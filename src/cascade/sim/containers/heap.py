"""A pairing heap, least (key, row) on top. Heaps may share a table, as long as a row is in one at a time."""

from cascade.sim.records import NONE, Int32, Record, Table


class Heap(Record):
    top: int = NONE
    count: int


class HeapNode(Record):
    key: float
    child: Int32
    sibling: Int32
    before: Int32  # the elder sibling, or the parent of the eldest


def push(heap: Heap, nodes: Table[HeapNode], row: int, key: float) -> None:
    nodes[row].key = key
    nodes[row].child = NONE
    heap.top = _meld(nodes, heap.top, row)
    heap.count += 1


def remove(heap: Heap, nodes: Table[HeapNode], row: int) -> None:
    node = nodes[row]
    children = _meld_siblings(nodes, node.child)
    heap.count -= 1
    if row == heap.top:
        heap.top = children
        return
    if nodes[node.before].child == row:
        nodes[node.before].child = node.sibling
    else:
        nodes[node.before].sibling = node.sibling
    if node.sibling != NONE:
        nodes[node.sibling].before = node.before
    heap.top = _meld(nodes, heap.top, children)


def _meld(nodes: Table[HeapNode], top: int, other: int) -> int:
    if top == NONE or other == NONE:
        return min(top, other)
    if (nodes[other].key, other) < (nodes[top].key, top):
        top, other = other, top
    eldest = nodes[top].child
    if eldest != NONE:
        nodes[eldest].before = other
    nodes[other].sibling = eldest
    nodes[other].before = top
    nodes[top].child = other
    return top


def _meld_siblings(nodes: Table[HeapNode], first: int) -> int:
    """Meld neighbours in pairs, then the pairs from last to first: this is what keeps removal O(log n)."""
    pairs = NONE
    while first != NONE:
        second = nodes[first].sibling
        rest = NONE if second == NONE else nodes[second].sibling
        pair = _meld(nodes, first, second)
        nodes[pair].sibling = pairs
        pairs, first = pair, rest
    top = NONE
    while pairs != NONE:
        pair, pairs = pairs, nodes[pairs].sibling
        top = _meld(nodes, top, pair)
    return top
