"""Continuum (github.com/Hanchenli/vllm-continuum at 147ffa4): a session's blocks are pinned across a short tool call.

This follows its code, since its paper's estimator differs. Departures: traces name no tools, so every turn counts as a
tool call, and the mean gap is the session's own. When pins must give way, the one that expires first does.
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


def on_arrival(request: RequestView) -> None:
    session = request.session_state
    session.first_arrival_s = min(session.first_arrival_s, request.arrival_s)
    request.state.pinned = request.arrival_s <= session.pinned_until_s
    if session.finish_s > -math.inf:
        session.gaps += 1
        session.gaps_s += max(request.arrival_s - session.finish_s, 0.0)


def order(request: RequestView) -> float:
    """Pinned sessions first, and then the oldest."""
    return float(request.session_state.first_arrival_s - 1e7 * request.state.pinned)


def keep(request: RequestView) -> float:
    if request.generated_tokens == 0:  # a turn that waits keeps the pin of the one before
        return math.inf if request.state.pinned else 0.0
    session = request.session_state
    pin_s = Params.pin_s if session.gaps_s <= session.gaps * Params.pin_s else 0.0
    session.finish_s, session.pinned_until_s = request.now_s, request.now_s + pin_s
    return pin_s
