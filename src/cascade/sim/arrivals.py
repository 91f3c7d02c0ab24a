"""Requests arrive from a heap. One that waits for others joins it when the last of them has ended."""

import math

from cascade.sim import cpu_caches
from cascade.sim.containers import heap
from cascade.sim.records import NONE
from cascade.sim.state import Instance, Sim


def next_s(sim: Sim) -> float:
    """When the next request arrives, or the next reply reaches the caller."""
    top = sim.arrivals.due.top
    return math.inf if top == NONE else sim.requests[top].key


def take(sim: Sim) -> int:
    """Remove the top of the heap, and return its row."""
    r = sim.arrivals.due.top
    heap.remove(sim.arrivals.due, sim.requests, r)
    # Those that wait for no other are known in order, so the heap needs only the first of them.
    if sim.requests[r].next_due != NONE:
        send(sim, sim.requests[r].next_due)
        cpu_caches.prefetch_arrivals(sim, sim.requests[sim.requests[r].next_due])
        sim.requests[r].next_due = NONE
    return r


def send(sim: Sim, r: int) -> None:
    """Put a request on its way. Its `sent_s` is final from here on."""
    request = sim.requests[r]
    if request.sent_s >= sim.arrivals.stop_s:
        return
    request.arrival_s = request.sent_s + sim.arrivals.overhead_s
    request.deadline_s = request.sent_s + request.ttft_slo_s
    heap.push(sim.arrivals.due, sim.requests, r, request.arrival_s)


def pass_api_server(sim: Sim, instance: Instance, r: int) -> None:
    """Put a routed request on its way through its instance's API server, which takes requests in turn."""
    request = sim.requests[r]
    start_s = max(instance.api_free_s, request.arrival_s)
    own_s = instance.api_request_s + instance.api_token_s * request.input_tokens
    request.queue_s += start_s - request.arrival_s
    request.prefill_s += own_s
    request.arrival_s = instance.api_free_s = start_s + own_s
    heap.push(sim.arrivals.due, sim.requests, r, request.arrival_s)


def end(sim: Sim, r: int, now_s: float) -> None:
    """A request has finished or been rejected, so tell all that wait for it."""
    request, arrivals = sim.requests[r], sim.arrivals
    arrivals.ended += 1
    _meet_waits(sim, request.first_wait, request.end_wait, now_s)
    if arrivals.next_in_loop < len(sim.sessions):
        sim.sessions[request.session].unfinished -= 1
        if sim.sessions[request.session].unfinished == 0:
            following = sim.sessions[arrivals.next_in_loop]
            _meet_waits(sim, following.first_wait, following.end_wait, now_s)
            arrivals.next_in_loop += 1
    if request.added:
        heap.push(arrivals.due, sim.requests, r, now_s + request.reply_delay_s)


def _meet_waits(sim: Sim, first_wait: int, end_wait: int, now_s: float) -> None:
    for row in range(first_wait, end_wait):
        request = sim.requests[sim.waits[row].request]
        request.sent_s = max(request.sent_s, now_s + sim.waits[row].delay_s)
        request.unmet_waits -= 1
        if request.unmet_waits == 0:
            send(sim, sim.waits[row].request)
