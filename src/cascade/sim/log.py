"""The event log: what the engine can write down as it runs. It writes nothing unless it is asked to."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cascade.sim.records import Int32, Record, Table, single, table

# The kinds of event. events.py writes them, and says which fields each one sets.
ARRIVED, STAGED, NVME_READ, DRAM_READ, DEMOTED, PROMOTED = range(6)
ADMITTED, CHUNK, FIRST_TOKEN, DECODING, PREEMPTED, FINISHED = range(6, 12)
PREFILLED, PULL = range(12, 14)  # of a hand-off: the first at its prefiller, and the second at its decoder
# What keeps the head of a queue out of a step, if it is not that the step's tokens ran out.
NOTHING, NO_SLOT, NO_HBM = range(3)

# In one step a request can be demoted, promoted, staged, admitted, preempted and so on, but not this often.
EVENTS_A_REQUEST = 16
_BUFFER_ROWS = 2**16


class Step(Record):
    """One step of one instance. With no decodes and no prefill tokens, the instance went idle instead."""

    planned_s: float  # with async scheduling, when the step before it started
    start_s: float
    compute_start_s: float  # after any stall for a restore
    end_s: float
    context_tokens: int  # summed over its decodes
    hbm_held: float  # the share of HBM that running requests hold
    instance: Int32
    decodes: Int32
    prefill_tokens: Int32
    waiting: Int32
    running: Int32
    tier1_lacks: Int32
    tier2_lacks: Int32


class Load(Record):
    """An instance's queues and HBM, from one of its arrivals or steps until the next."""

    time_s: float
    instance: int
    tier1: int
    tier2: int
    staging: int
    running: int
    hbm_held: float  # the share of HBM that running requests hold
    hbm_cached: float  # the share that only keeps prefixes for later requests


class Event(Record):
    """Something that happened to one request."""

    time_s: float
    latest_start_s: float
    start_s: float
    end_s: float
    kind: Int32
    request: Int32
    instance: Int32
    tier: Int32
    generated_tokens: Int32
    tokens: Int32
    hbm_tokens: Int32
    dram_tokens: Int32
    nvme_tokens: Int32
    restored_tokens: Int32
    unrestored_tokens: Int32  # that a pool holds, but that the policy chose to compute again
    other_requests: Int32


class Filled(Record):
    """How many rows of each buffer are in use."""

    steps: int
    loads: int
    events: int


class Log(NamedTuple):
    """Buffers, which the engine fills and `drain` empties."""

    steps: Table[Step]
    loads: Table[Load]
    events: Table[Event]
    filled: Filled
    from_s: float


class LogFilter(NamedTuple):
    """What to log: the steps of `instances` that end at `from_s` or later, and the events of `requests`."""

    instances: Sequence[int] = ()
    from_s: float = -math.inf
    requests: Sequence[int] = ()
    loads: bool = False  # whether to log the loads of those instances too


class EventLog(NamedTuple):
    """What was logged. The arrays have the fields of `Step`, `Load` and `Event`, in order of time.

    With async scheduling that order holds within each instance's steps, and within each request's events.
    """

    steps: NDArray[Any]
    loads: NDArray[Any]
    events: NDArray[Any]


def new_log(wanted: LogFilter) -> Log:
    """Empty buffers, each with room for one more step's rows after the log counts as full."""
    return Log(
        steps=table(Step, _BUFFER_ROWS + 1 if wanted.instances else 0),
        loads=table(Load, _BUFFER_ROWS + 1 if wanted.loads else 0),
        events=table(Event, _BUFFER_ROWS + EVENTS_A_REQUEST * len(wanted.requests)),
        filled=single(Filled),
        from_s=wanted.from_s,
    )


def is_full(log: Log) -> bool:
    return max(log.filled.steps, log.filled.loads, log.filled.events) >= _BUFFER_ROWS


def drain(log: Log) -> EventLog:
    """Take the rows out of the buffers."""
    taken = [np.asarray(getattr(log, name))[: getattr(log.filled, name)].copy() for name in EventLog._fields]
    log.filled.steps = log.filled.loads = log.filled.events = 0
    return EventLog(*taken)
