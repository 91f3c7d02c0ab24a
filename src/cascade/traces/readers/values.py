"""Single fields, as JSON values or as text. Each parser raises ValueError with the rest of a sentence."""

import hashlib
import math
import re
from array import array
from contextlib import suppress
from datetime import UTC, datetime, timedelta

MAX_TOKENS = 2**31 - 1
NANOSECONDS = {"seconds": 10**9, "milliseconds": 10**6}

_MAX_TIME_NS = 2**63 - 1
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DATE_TIME = re.compile(r"(\d{4})[-/](\d\d)[-/](\d\d)[T ](\d\d?):(\d\d(?::\d\d)?)(?:[.,](\d+))? ?(.*)")
_SEPARATOR = r"[,' \u00a0\u202f\u2019]"  # of thousands
_GROUPED = re.compile(rf"[1-9]\d{{0,2}}({_SEPARATOR}\d{{3}})+")
_GROUPED_WITH_DECIMALS = re.compile(rf"{_GROUPED.pattern}\.\d+")
_GROUPED_OR_DECIMAL = re.compile(r"[1-9]\d{0,2}\.\d{3}")


def count(value: object) -> int:
    """A whole number of tokens, from 0 up."""
    if isinstance(value, str) and not value.isdigit():
        if _GROUPED.fullmatch(value):
            value = re.sub(_SEPARATOR, "", value)
        elif _GROUPED_OR_DECIMAL.fullmatch(value):
            raise ValueError("is ambiguous; write it with no separator")
    number = _number(value)
    if number != int(number):
        raise ValueError("is not a whole number")
    if number > MAX_TOKENS:
        raise ValueError(f"is too large; the most is {MAX_TOKENS}")
    return int(number)


def is_date_time(value: object) -> bool:
    return isinstance(value, str) and _DATE_TIME.fullmatch(value) is not None


def time_ns(value: object, unit: str) -> int:
    """A number of units, or an ISO date-time. Whole nanoseconds keep the digits that a float would lose."""
    if isinstance(value, str) and (parts := _DATE_TIME.fullmatch(value)):
        nanoseconds: float = _date_time_ns(*parts.groups(""))
    elif isinstance(value, str) and ":" in value:
        raise ValueError("is not a number or a date-time like 2024-01-31 18:15:46.25")
    else:
        nanoseconds = _number(value) * NANOSECONDS[unit]
    if not 0 <= nanoseconds <= _MAX_TIME_NS:
        raise ValueError(f"is out of range for a time in {unit}")
    return round(nanoseconds)


def packed_ids(value: object) -> bytes:
    """A list of ids, or the text of one, as 64 bits each."""
    if isinstance(value, str):
        if value.startswith("[") != value.endswith("]") or "..." in value:
            raise ValueError("is cut short")
        value = re.findall(r"[^\s,;|'\"\[\]()]+", value)
        with suppress(ValueError):
            value = [*map(int, value)]
    if not isinstance(value, list):
        raise ValueError("is not a list")
    try:
        return array("q", value).tobytes()
    except (TypeError, OverflowError):
        return array("q", map(_id, value)).tobytes()


def label(value: object) -> str:
    """An identifier, equal however a number is spelled."""
    return str(value).removesuffix(".0")


def _id(value: object) -> int:
    if not (isinstance(value, int | str) or (isinstance(value, float) and value.is_integer())):
        raise ValueError(f"holds {value!r}, which is not an integer or a string")
    with suppress(ValueError):
        if -(2**63) <= (number := int(label(value))) < 2**63:
            return number
    return int.from_bytes(hashlib.blake2b(label(value).encode(), digest_size=8).digest(), signed=True)


def _number(value: object) -> float:
    """A finite number from 0 up. An integer stays one, and so exact."""
    if isinstance(value, str):
        text = re.sub(_SEPARATOR, "", value) if _GROUPED_WITH_DECIMALS.fullmatch(value) else value
        with suppress(ValueError):
            value = int(text) if text.isdigit() else float(text)
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError("is not a number")
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError("is not a finite number")
    if value < 0:
        raise ValueError("is negative")
    return value


def _date_time_ns(year: str, month: str, day: str, hour: str, rest: str, decimals: str, zone: str) -> int:
    zone = "Z" if zone.upper() in ("", "Z", "UTC", "GMT") else zone
    try:
        moment = datetime.fromisoformat(f"{year}-{month}-{day}T{hour:0>2}:{rest}{zone}")
        seconds = (moment - _EPOCH) // timedelta(seconds=1)
    except (ValueError, TypeError) as error:
        raise ValueError("is not a valid date-time") from error
    return seconds * 10**9 + int(decimals[:9].ljust(9, "0"))
