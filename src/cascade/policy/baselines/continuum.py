"""Continuum (github.com/Hanchenli/vllm-continuum at 147ffa4): a session's blocks are pinned across a short tool call.

This follows its code, since its paper's estimator differs. Departures: traces name no tools, so a tool's mean gap is
that of the session. A last turn is pinned too, and a first turn only if most sessions have come back within a pin.
Pins give way before a request is preempted, the earliest to expire first.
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
    gaps = 0
    gaps_s = 0.0


class InstanceState:
    first_turns = 0
    quick_returns = 0  # after those


def on_arrival(request: RequestView) -> None:
    session = request.session_state
    session.first_arrival_s = min(session.first_arrival_s, request.arrival_s)
    request.state.pinned = request.arrival_s <= session.pinned_until_s
    if session.finish_s > -math.inf:
        gap_s = max(request.arrival_s - session.finish_s, 0.0)
        request.instance.state.quick_returns += session.gaps == 0 and gap_s <= Params.pin_s
        session.gaps, session.gaps_s = session.gaps + 1, session.gaps_s + gap_s


def order(request: RequestView) -> float:
    """Pinned sessions first, and then the oldest."""
    return float(request.session_state.first_arrival_s - 1e7 * request.state.pinned)


def keep(request: RequestView) -> float:
    if request.generated_tokens == 0:  # a turn that waits keeps the pin of the one before
        return math.inf if request.state.pinned else 0.0
    session, instance = request.session_state, request.instance.state
    is_short = session.gaps_s <= session.gaps * Params.pin_s
    if session.gaps == 0:
        instance.first_turns += 1
        is_short = 2 * instance.quick_returns > instance.first_turns
    session.finish_s = request.now_s
    session.pinned_until_s = request.now_s + Params.pin_s if is_short else -math.inf
    return Params.pin_s if is_short else 0.0
