"""The heap of decodes, beside a sorted list."""

from hypothesis import given
from hypothesis import strategies as st

from cascade.sim.containers import array_heap
from cascade.sim.containers.array_heap import ArrayHeap, Item
from cascade.sim.records import single, table

REQUESTS = 12


@given(st.lists(st.tuples(st.integers(0, REQUESTS - 1), st.sampled_from([0, 1, 2, 3, 2**40])), min_size=40))
def test_it_keeps_the_least_on_top_and_stays_within_its_rows(changes):
    items, heap, keys = table(Item, REQUESTS + 2, key=-1), single(ArrayHeap, first_row=1), {}
    for r, key in changes:
        if keys.pop(r, None) is None:
            keys[r] = key
            array_heap.push(heap, items, r, key)
        else:
            array_heap.remove(heap, items, r)

    for key, r in sorted((key, r) for r, key in keys.items()):
        assert array_heap.top(heap, items).item() == (key, r)
        array_heap.remove(heap, items, r)
    assert heap.count == 0
    assert items["key"][[0, -1]].tolist() == [-1, -1]
