import random

from cascade.serving.ticket import Heap, Ticket


def test_it_agrees_with_a_sort_and_keeps_no_backlog_of_removed_tickets():
    draw, heap, keys = random.Random(0), Heap(), {}
    tickets = [Ticket(None, number, "default", 0.0, 0.0, 1) for number in range(40)]
    for _ in range(3000):
        ticket = draw.choice(tickets)
        heap.discard(ticket)
        if keys.pop(ticket, None) is None:
            keys[ticket] = draw.randrange(5)
            heap.push(ticket, keys[ticket])
        assert heap.top() is min(keys, key=lambda each: (keys[each], each.number), default=None)
        assert len(heap) == len(keys)
        assert len(heap._entries) <= 2 * len(keys) + 1
