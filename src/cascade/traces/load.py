"""When a trace's requests are sent: at the trace's own times, at a set rate, in a closed loop, or after replies."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cascade.config.schema import LoadConfig
from cascade.errors import InputError
from cascade.traces.seeds import Stream
from cascade.traces.synthetic import SYNTHETIC
from cascade.traces.trace import Trace
from cascade.traces.turns import consecutive_turns

Rows = Sequence[int] | NDArray[np.int64]


class Waits(NamedTuple):
    """Each `request` is sent no sooner than `delay_s` after `earlier` has finished or been rejected."""

    request: Rows = ()
    earlier: Rows = ()  # a lower row, so that no requests wait for each other
    delay_s: Sequence[float] | NDArray[np.float64] = ()


class Schedule(NamedTuple):
    """The rules that the simulator and `cascade replay` both follow."""

    send_s: NDArray[np.float64]  # the earliest time for each request
    waits: Waits
    # What `load.concurrency` counts, numbered in the order in which they start. With None, it counts requests.
    session: NDArray[np.int64] | None
    stop_s: float  # nothing is sent from then on


def schedule(trace: Trace, load: LoadConfig, seed: int) -> Schedule:
    """Under `load.concurrency`, a session also waits to start until fewer than that are in flight."""
    if follows_replies(trace, load):
        session = trace.conversation
        first_rows = np.unique(session, return_index=True)[1]
        send_s, waits = _turns(trace, load, _start_s(trace.arrival_s[first_rows], load, seed))
    else:
        if load.max_idle_s is not None:
            raise InputError(
                "load.max_idle_s caps the think times of load.turns=after_reply, which is not set"
            )
        session, send_s, waits = None, _start_s(trace.arrival_s, load, seed), Waits()
    if load.speedup != 1 and not load.rate_rps and is_closed_loop(trace, load) and not send_s.any():
        raise InputError("these requests have no times for load.speedup to divide; set load.rate_rps")
    return Schedule(send_s, waits, session, float(send_s[0]) + (load.duration_s or np.inf))


def follows_replies(trace: Trace, load: LoadConfig) -> bool:
    """Whether a turn waits for the reply before it. With no times to keep to, a session's turns always do."""
    if load.turns:
        return load.turns == "after_reply"
    return trace.after_reply or (trace.turns is not None and not load.needs_times)


def has_sessions(trace: Trace, load: LoadConfig) -> bool:
    return trace.turns is not None or follows_replies(trace, load)


def is_closed_loop(trace: Trace, load: LoadConfig) -> bool:
    """Whether replies decide when requests are sent. With no load keys, `trace=synthetic` has all in flight."""
    all_at_once = load.needs_times and trace.synthetic and trace.name == SYNTHETIC
    return load.ignores_times or all_at_once or follows_replies(trace, load)


def passes_for(trace: Trace, load: LoadConfig) -> int:
    """The fewest passes over the trace that could fill `load.duration_s`, with one session to spare."""
    sessions = int(trace.conversation.max()) + 1 if follows_replies(trace, load) else len(trace)
    started = load.rate_rps * load.speedup * (load.duration_s or 0) + 1 if load.rate_rps else load.concurrency
    return int((started or 1) // sessions) + 1


def _start_s(recorded_s: NDArray[np.float64], load: LoadConfig, seed: int) -> NDArray[np.float64]:
    if load.rate_rps:
        return _gamma_times_s(len(recorded_s), load.burstiness, seed) / (load.rate_rps * load.speedup)
    return np.zeros(len(recorded_s)) if load.concurrency else recorded_s / load.speedup


def _turns(trace: Trace, load: LoadConfig, start_s: NDArray[np.float64]) -> tuple[NDArray[np.float64], Waits]:
    """A turn with no think time keeps its recorded time. Where that is not used, it thinks for the recorded gap."""
    request, earlier, think_s = trace.turns or consecutive_turns(trace.conversation)
    unknown, send_s = np.isnan(think_s), start_s[trace.conversation]
    keeps_times = load.needs_times and load.max_idle_s is None
    if load.needs_times:
        is_timed = np.ones(len(trace), bool)
        is_timed[request[~(unknown & keeps_times)]] = False
        send_s[is_timed] = trace.arrival_s[is_timed] / load.speedup
    gap_s = 0.0 if keeps_times else (trace.arrival_s[request] - trace.arrival_s[earlier]) / load.speedup
    cap_s = np.inf if load.max_idle_s is None else load.max_idle_s
    return send_s, Waits(request, earlier, np.minimum(np.where(unknown, gap_s, think_s), cap_s))


def _gamma_times_s(count: int, burstiness: float, seed: int) -> NDArray[np.float64]:
    """At one a second. As in `vllm bench serve`, the gaps are scaled to have just that mean."""
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(Stream.ARRIVALS,)))
    # A very small shape can draw nothing but zeros.
    gaps_s = np.maximum(rng.gamma(burstiness, size=count - 1), 1e-300)
    return np.append(0.0, np.cumsum(gaps_s / gaps_s.sum() * len(gaps_s)))
