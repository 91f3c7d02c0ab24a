"""Splits each request's TTFT into queueing, restore, preemption loss, prefill and hand-off."""

from cascade.sim.state import LOCAL, PULLING, Instance, Request


def open_account(instance: Instance, request: Request, now_s: float) -> None:
    request.settled_s = now_s
    scheduled_s = max(instance.compute_start_s - max(instance.step_start_s, now_s), 0.0)
    request.settled_stall_s = instance.stalled_s - scheduled_s - max(instance.stall_end_s - now_s, 0.0)


def charge_wait(instance: Instance, request: Request, now_s: float) -> None:
    """Charge the time since the request was last settled, in which nothing was computed for it."""
    if request.generated_tokens or now_s < request.settled_s:  # a chunk in flight has been charged to its end
        return
    since_s, stall_before_s = request.settled_s, request.settled_stall_s
    open_account(instance, request, now_s)
    own_transfer_s = max(min(request.ready_s, now_s) - since_s, 0.0)
    if request.stage == PULLING:
        request.handoff_s += own_transfer_s
        request.queue_s += now_s - since_s - own_transfer_s
        return
    restore_s = own_transfer_s + max(request.settled_stall_s - stall_before_s, 0.0)
    other_s = max(now_s - since_s - restore_s, 0.0)
    request.restore_s += restore_s
    if request.evicted:
        request.preemption_s += other_s
    else:
        request.queue_s += other_s


def charge_step(instance: Instance, request: Request, end_s: float) -> None:
    """Charge a step with a chunk, which ends at `end_s`. Tokens computed a second time are preemption loss."""
    if request.generated_tokens:
        return
    charge_wait(instance, request, instance.compute_start_s)
    if request.stage == PULLING:
        request.stage = LOCAL
    chunk = request.scheduled_tokens
    repeated = min(max(request.lost_tokens - (request.computed_tokens - chunk), 0), chunk)
    step_s = end_s - instance.compute_start_s
    request.preemption_s += step_s * repeated / chunk
    request.prefill_s += step_s * (chunk - repeated) / chunk
    request.settled_s = end_s
