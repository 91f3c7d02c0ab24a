import random

from cascade.serving.heap import Heap
from cascade.serving.request_state import RequestState


def test_it_agrees_with_a_sort_and_keeps_no_backlog_of_removed_requests():
    draw, heap, keys = random.Random(0), Heap(), {}
    states = [RequestState(None, number, "default", 0.0, 0.0, 1) for number in range(40)]
    for _ in range(3000):
        state = draw.choice(states)
        heap.discard(state)
        if keys.pop(state, None) is None:
            keys[state] = draw.randrange(5)
            heap.push(state, keys[state])
        assert heap.top() is min(keys, key=lambda each: (keys[each], each.number), default=None)
        assert len(heap) == len(keys)
        assert len(heap._entries) <= 2 * len(keys) + 1
