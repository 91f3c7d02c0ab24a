"""The unit of a file's times."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cascade.config.schema import TimeUnit
from cascade.traces import names
from cascade.traces.readers.formats import DELAY_UNITS, Format
from cascade.traces.readers.values import ABSENT, TICKS

_UNITS: dict[TimeUnit, tuple[int, str]] = {  # its nanoseconds, and how column names spell them
    "days": (86_400 * 10**9, "days"),
    "s": (10**9, "seconds s sec secs"),
    "ms": (10**6, "milliseconds ms msec millis"),
    "us": (10**3, "microseconds us µs usec micros"),
    "ns": (1, "nanoseconds ns nsec nanos"),
}
_LAST_WORD = re.compile(r"(.*[^\W_])(?:[\W_]+|(?<=[a-z])(?=[A-Z]))([^\W_]+)\W*")
# The years 2010 to 2040, as Unix counts them and as spreadsheets do.
_EPOCH_NS = (1_262_304_000 * 10**9, 2_208_988_800 * 10**9)
_SERIAL_DAYS = (40_179, 51_136)
_USUAL_RATES = (0.01, 1000)  # requests a second
_WEEK_S = 7 * 86_400


@dataclass(frozen=True)
class Clock:
    unit: TimeUnit
    description: str
    is_assumed: bool = False  # nothing but custom speaks for the unit
    doubt: str = ""  # a note, where another unit is plausible too

    def nanoseconds(self, times: NDArray[np.int64]) -> NDArray[np.int64]:
        """Convert rows of whole units and ticks, or of ABSENT. Overflow raises a ValueError, as in `find_clock`."""
        unit_ns = _UNITS[self.unit][0]
        if _extreme_ticks(times, np.max) * unit_ns // TICKS >= 2**63:
            raise ValueError(f"is out of range for times {self.description}; set trace.time_unit")
        whole, ticks = times[:, 0], times[:, 1]
        part_ns = ticks * (unit_ns // TICKS) if unit_ns >= TICKS else ticks * unit_ns // TICKS
        return np.where(whole == ABSENT, ABSENT, whole * unit_ns + part_ns)

    def is_doubtful(self, rate: float) -> bool:
        return self.is_assumed and not _USUAL_RATES[0] <= rate <= _USUAL_RATES[1]


DATE_TIMES = Clock("s", "as date-times")
DURATIONS = Clock("s", "as durations")


def split_unit(column: str) -> tuple[str, TimeUnit | None]:
    """Split a name such as arrival_ms, arrivalMs or Arrival (ms) into ("arrival", "ms")."""
    if parts := _LAST_WORD.fullmatch(column[:200]):
        for unit, (_, spellings) in _UNITS.items():
            if parts[2].lower() in spellings.split():
                return parts[1], unit
    return column, None


def find_clock(times: NDArray[np.int64], column: str, given: TimeUnit | None, form: Format) -> Clock:
    """Find the unit of rows of whole units and ticks. Raises ValueError, with the rest of a sentence, if in doubt."""
    if stated := given or split_unit(column)[1]:
        return Clock(stated, f"in {_word(stated)}")
    first, last = _extreme_ticks(times, np.min) / TICKS, _extreme_ticks(times, np.max) / TICKS
    has_decimals = times[:, 1].any()
    if has_decimals and _SERIAL_DAYS[0] <= first and last <= _SERIAL_DAYS[1]:
        raise ValueError("could be a spreadsheet's dates; set trace.time_unit to days, or to s or ms")
    for unit, (unit_ns, _) in _UNITS.items():
        if unit != "days" and _EPOCH_NS[0] <= first * unit_ns and last * unit_ns <= _EPOCH_NS[1]:
            return Clock(unit, f"in {_word(unit)} since 1970", is_assumed=True)
    if form.may_be_seconds and first < last:
        return _milliseconds_or_seconds(column, len(times), last - first, bool(has_decimals))
    if form.time_unit:
        return Clock(form.time_unit, f"in {_word(form.time_unit)}", is_assumed=True)
    # Times with decimals that close together would be over a hundred requests a second in any smaller unit.
    if first == last or (last - first < 10 * len(times) and has_decimals):
        return Clock("s", "taken to be in seconds (trace.time_unit sets another unit)")
    raise ValueError(f"{_both_rates(len(times) / (last - first))}; set trace.time_unit to s, ms, us or ns")


def _milliseconds_or_seconds(column: str, requests: int, span: float, has_decimals: bool) -> Clock:
    """Mooncake writes whole milliseconds. GuideLLM and others write seconds under its names, mostly with decimals."""
    rate, (slowest, fastest) = requests / span, _USUAL_RATES
    if rate < slowest and span > _WEEK_S:  # seconds would be a trickle for weeks
        return Clock("ms", "in milliseconds", is_assumed=True)
    if has_decimals and slowest <= rate <= fastest / 1000:
        raise ValueError(f"{_both_rates(rate)}; set trace.time_unit to s or ms")
    unit: TimeUnit = "s" if has_decimals and rate > slowest else "ms"
    doubt = f"{column} {_both_rates(rate)}; {_word(unit)} are taken, so check that and set trace.time_unit to s or ms"
    return Clock(unit, f"in {_word(unit)}", doubt=doubt)


def _both_rates(rate: float) -> str:
    return f"has no unit: seconds would give {rate:.4g} requests a second, and milliseconds {1000 * rate:.4g}"


def delay_clock(column: str, given: TimeUnit | None) -> Clock:
    """Find the unit of a column of delays. Raises ValueError, with the rest of a sentence, if it has none."""
    usual = next((unit for name, unit in DELAY_UNITS.items() if names.key(name) == names.key(column)), None)
    if not (unit := split_unit(column)[1] or given or usual):
        raise ValueError("has no unit; end its name in _s or _ms, or set trace.time_unit")
    return Clock(unit, f"in {_word(unit)}")


def _extreme_ticks(times: NDArray[np.int64], extreme: Callable[[NDArray[np.int64]], np.int64]) -> int:
    whole = extreme(times[:, 0])
    return int(whole) * TICKS + int(extreme(times[times[:, 0] == whole, 1]))


def _word(unit: TimeUnit) -> str:
    return _UNITS[unit][1].split()[0]
