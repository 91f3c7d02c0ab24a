"""Continuum (github.com/Hanchenli/vllm-continuum at 147ffa4): a session's blocks are pinned across a short tool call.

This follows its code, since its paper's estimator differs. Departures: traces name no tools, so a tool's mean gap is
that of the session, or for a first turn that of the instance's sessions. A last turn is pinned too, but nothing is
until some session has come back. Pins give way before a request is preempted, the earliest to expire first.
"""

import math

from cascade.policy.own import RequestView

SWITCHES = {"background_restore": True, "stage_on_arrival": True, "pin_kept": True}


class Params:
    pin_s = 2.0


class RequestState:
    pinned = False


class SessionState:
    first_arrival_s = math.inf
    finish_s = -math.inf
    pinned_until_s = -math.inf
    excess_s = 0.0  # of its gaps over `pin_s`, summed: above 0, their mean is longer than a pin
    gaps = 0


class InstanceState:
    excess_s = 0.0
    gaps = 0


def on_arrival(request: RequestView) -> None:
    session, instance = request.session_state, request.instance.state
    session.first_arrival_s = min(session.first_arrival_s, request.arrival_s)
    request.state.pinned = request.arrival_s <= session.pinned_until_s
    if session.finish_s > -math.inf:
        excess_s = request.arrival_s - session.finish_s - Params.pin_s
        session.excess_s, session.gaps = session.excess_s + excess_s, session.gaps + 1
        instance.excess_s, instance.gaps = instance.excess_s + excess_s, instance.gaps + 1


def order(request: RequestView) -> float:
    """Pinned sessions first, and then the oldest."""
    return float(request.session_state.first_arrival_s - 1e7 * request.state.pinned)


def keep(request: RequestView) -> float:
    if request.generated_tokens == 0:  # a turn that waits keeps the pin of the one before
        return math.inf if request.state.pinned else 0.0
    session, instance = request.session_state, request.instance.state
    is_short = instance.gaps > 0 and (session.excess_s if session.gaps else instance.excess_s) <= 0
    session.finish_s = request.now_s
    session.pinned_until_s = request.now_s + Params.pin_s if is_short else -math.inf
    return Params.pin_s if is_short else 0.0
