"""The unit of a file's times."""

import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cascade.config import TimeUnit
from cascade.traces.readers.values import TICKS

_UNITS: dict[TimeUnit, tuple[int, str]] = {  # how many make a second, and how column names spell them
    "s": (1, "seconds s sec secs"),
    "ms": (10**3, "milliseconds ms msec millis"),
    "us": (10**6, "microseconds us µs usec micros"),
    "ns": (10**9, "nanoseconds ns nsec nanos"),
}
_LAST_WORD = re.compile(r"(.*[^\W_])(?:[\W_]+|(?<=[a-z])(?=[A-Z]))([^\W_]+)\W*")
_EPOCH_S = (1_262_304_000, 2_208_988_800)  # 2010 to 2040
_USUAL_RATES = (0.01, 1000)  # requests a second


@dataclass(frozen=True)
class Clock:
    unit: TimeUnit
    description: str
    is_assumed: bool = False  # nothing but custom speaks for the unit

    def nanoseconds(self, ticks: list[int]) -> NDArray[np.int64]:
        per_ns = _UNITS[self.unit][0]
        if max(ticks) // per_ns >= 2**63:
            raise ValueError(f"is out of range for times {self.description}; set trace.time_unit")
        return np.fromiter((tick // per_ns for tick in ticks), np.int64, len(ticks))

    def is_doubtful(self, rate: float) -> bool:
        return self.is_assumed and not _USUAL_RATES[0] <= rate <= _USUAL_RATES[1]


DATE_TIMES = Clock("s", "as date-times")


def split_unit(column: str) -> tuple[str, TimeUnit | None]:
    """("arrival", "ms") from arrival_ms, arrivalMs or Arrival (ms)."""
    if parts := _LAST_WORD.fullmatch(column[:200]):
        for unit, (_, spellings) in _UNITS.items():
            if parts[2].lower() in spellings.split():
                return parts[1], unit
    return column, None


def find_clock(ticks: list[int], column: str, given: TimeUnit | None, usual: TimeUnit | None) -> Clock:
    """Raises ValueError, with the rest of a sentence, if nothing tells the unit."""
    if stated := given or split_unit(column)[1]:
        return Clock(stated, f"in {_word(stated)}")
    first, last = min(ticks) / TICKS, max(ticks) / TICKS
    for unit, (per_s, _) in _UNITS.items():
        if _EPOCH_S[0] <= first / per_s and last / per_s <= _EPOCH_S[1]:
            return Clock(unit, f"in {_word(unit)} since 1970", is_assumed=True)
    if usual:
        return Clock(usual, f"in {_word(usual)}", is_assumed=True)
    # Times with decimals that close together would be over a hundred requests a second in any smaller unit.
    if first == last or (last - first < 10 * len(ticks) and any(tick % TICKS for tick in ticks)):
        return Clock("s", "taken to be in seconds (trace.time_unit sets another unit)")
    rate = len(ticks) / (last - first)
    raise ValueError(
        f"has no unit: seconds would give {rate:.3g} requests a second, and milliseconds {1000 * rate:.3g}; "
        "set trace.time_unit to s, ms, us or ns"
    )


def _word(unit: TimeUnit) -> str:
    return _UNITS[unit][1].split()[0]
