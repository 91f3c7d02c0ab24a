"""The load of a plan for sessions, which is a closed loop."""

from collections.abc import Callable

from msgspec.structs import replace

from cascade.config.schema import LoadConfig
from cascade.errors import InputError
from cascade.planning.search import highest_passing
from cascade.traces.load import follows_replies
from cascade.traces.trace import Trace

_DURATION_S = 3600.0
_WARMUP_SHARE = 0.25
_FIRST_TRY = 16  # sessions an instance


def plans_sessions(trace: Trace, load: LoadConfig) -> bool:
    """Whether the search is over the sessions in flight, and not over a rate."""
    return follows_replies(trace, load) and not load.rate_rps


def steady_load(load: LoadConfig, *, warmup_given: bool) -> LoadConfig:
    """Add a duration and a warm-up where there are none, since all sessions start at once and with short prompts."""
    if load.speedup != 1:
        raise InputError(
            "a plan for sessions searches over load.concurrency, so leave out load.speedup; "
            "to search over a rate, set load.rate_rps or load.turns=recorded"
        )
    duration_s = load.duration_s or max(_DURATION_S, load.warmup_s / _WARMUP_SHARE)
    warmup_s = load.warmup_s if load.warmup_s or warmup_given else _WARMUP_SHARE * duration_s
    return replace(load, duration_s=duration_s, warmup_s=warmup_s)


def most_sessions(passes: Callable[[int], bool], instances: int, tolerance: float) -> int | None:
    """Return None if every number tried passes, or none. `passes` should remember its answers."""

    def count(factor: float) -> int:
        return max(int(factor * _FIRST_TRY * instances), 1)

    # Equal strides, since a run's memory grows with its sessions and a long stride would overshoot by far.
    factor = highest_passing(lambda each: passes(count(each)), tolerance)
    return None if factor is None else count(factor)
