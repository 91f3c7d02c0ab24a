"""Has the CPU fetch rows before they are needed. No result depends on any of this.

A large fleet touches so many rows that each has left the CPU's caches by its next use. Where one row is found
through another, they are asked for in successive calls, so that the engine need wait for neither.
"""

from cascade.sim.containers import array_heap
from cascade.sim.records import NONE, prefetch
from cascade.sim.state import Instance, Request, Sim


def prefetch_arrivals(sim: Sim, request: Request) -> None:
    """Of the next three to arrive: this request's path, the start of the second's, and the row of the third."""
    nodes = sim.hbm.nodes
    node = nodes[request.node].parent
    while node != NONE:
        prefetch(sim.dram.rows[node])
        prefetch(sim.nvme.rows[node])
        if nodes[node].first_holder != NONE:
            prefetch(sim.hbm.entries[nodes[node].first_holder])
        node = nodes[node].parent
    if request.next_due == NONE:
        return
    second = sim.requests[request.next_due]
    node = nodes[second.node].parent
    if node != NONE and nodes[node].parent != NONE:
        prefetch(nodes[nodes[node].parent])  # a prompt's last node is mostly new, and so next to recent ones
    if second.next_due != NONE:
        prefetch(sim.requests[second.next_due])


def prefetch_waiting(sim: Sim, r: int) -> None:
    """For the new head of a queue, if there is one. Past capacity, it arrived long ago."""
    if r != NONE:
        prefetch(sim.requests[r])
        node = sim.hbm.nodes[sim.requests[r].node].parent
        if node != NONE:
            prefetch(sim.hbm.nodes[node])
            prefetch(sim.dram.rows[node])
            prefetch(sim.nvme.rows[node])


def prefetch_decodes(sim: Sim, instance: Instance) -> None:
    """What the top decode's end will read, and the rows of the two that may follow it to the top."""
    first = instance.decoding.first_row
    for row in range(first + 1, first + min(instance.decoding.count, 3)):
        prefetch(sim.requests[sim.decodes[row].request])
    if instance.decoding.count:
        r = array_heap.top(instance.decoding, sim.decodes).request
        prefetch(sim.prefill_links[r])
        prefetch(sim.running_links[r])
        prefetch(sim.hbm.entries[sim.requests[r].entry])
        prefetch(sim.hbm.entries[sim.requests[r].prompt_entry])
