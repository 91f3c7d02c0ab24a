"""What was seen of some instances between two times."""

from enum import StrEnum
from typing import NamedTuple

import msgspec


class Phase(StrEnum):
    STAGING = "staging from NVMe"
    TIER_1 = "waiting in Tier 1"
    TIER_2 = "waiting in Tier 2"
    RESTORING = "restoring into HBM"
    LINK_WAIT = "waiting for the KV link"
    PULLING = "pulling from its prefiller"
    STALLED = "stalled by a restore"
    OVERTAKEN = "admitted and waiting"
    PREFILL = "prefill"
    DECODE = "decode"
    HELD = "held for its decoder"  # its blocks are, at its prefiller, while it goes on at the decoder


class Span(NamedTuple):
    phase: Phase
    start_s: float
    end_s: float


class Decision(msgspec.Struct, frozen=True):
    time_s: float
    action: str
    detail: str
    budget_s: float | None  # what remained, until the first token


class Step(NamedTuple):
    start_s: float
    compute_start_s: float  # after any stall
    end_s: float
    decodes: int
    chunks: dict[int, int]  # prefill tokens by request. With no decodes either, the instance was idle
    lacking: dict[int, str]  # by tier, what kept the head of its queue out, if not the step's tokens
    planned_s: float  # before its start, with async scheduling


class Sample(NamedTuple):
    """An instance's queues and HBM, which stay so until the next sample."""

    time_s: float
    tier1: int
    tier2: int
    staging: int
    running: int
    hbm_held: float  # the share of HBM that running requests hold...
    hbm_cached: float  # ...and that which only keeps prefixes for later ones


class Transfer(NamedTuple):
    start_s: float
    end_s: float
    tokens: dict[int, int]  # by request


class Life(NamedTuple):
    """What one request went through at one instance."""

    spans: list[Span]
    decisions: list[Decision]


class Track(NamedTuple):
    """What one instance did."""

    steps: list[Step]
    samples: list[Sample]
    transfers: dict[str, list[Transfer]]  # by link
    lives: dict[int, Life]  # by request


class Recording(NamedTuple):
    """Steps and transfers keep their true ends, which may lie past `end_s`."""

    start_s: float
    end_s: float
    tracks: dict[int, Track]  # by instance
