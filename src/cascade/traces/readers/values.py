"""Single fields, as typed values or as text. Each parser raises ValueError with the rest of a sentence."""

import hashlib
import re
import unicodedata
from array import array
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal, InvalidOperation
from functools import lru_cache
from typing import NamedTuple

from cascade.config.schema import DecimalMark
from cascade.traces import limits

TICKS = 10**9  # to one unit of time. Whole ticks keep the digits that a float would lose.
ABSENT = -1  # in place of a count or a session

Time = tuple[int, int]  # whole units, and ticks

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DATE_TIME = re.compile(r"(\d{4})[-/](\d\d?)[-/](\d\d?)[T ](\d\d?):(\d\d(?::\d\d)?)(?:[.,](\d+))? ?(.*)")
_SPACES = "' \u00a0\u202f\u2019"  # between thousands
_EITHER_MARK = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
_WITH_POINT = re.compile(rf"[1-9]\d{{0,2}}([,{_SPACES}]\d{{3}})+(\.\d+)?")
_WITH_COMMA = re.compile(rf"(-?\d+|[1-9]\d{{0,2}}([.{_SPACES}]\d{{3}})+)(,\d+([eE][+-]?\d+)?)?")
_FULL_WIDTH = {0xFEE0 + code: code for code in b"0123456789.,"}  # as East Asian keyboards type them
_NO_LABEL = ("-1", "nan", "NaN", "null", "NULL", "None", "NA", "N/A", "#N/A", "\\N")


class Marks(NamedTuple):
    """Whether a comma or a point is a decimal mark, where it could also set off thousands, as in 1,300."""

    is_decimal: Mapping[str, bool]  # one that is left out is ambiguous...
    key: str  # ...and this setting decides


def marks(key: str, given: DecimalMark | None, semicolons: bool) -> tuple[Marks, Marks]:
    """For times and for counts. Unless told, 1.300 is a time with decimals, and 1,300 a count with none.

    Where commas are decimal marks, 1,300 is a time with decimals, and a point may set off thousands.
    """
    if given:
        both = Marks({".": given == "point", ",": given == "comma"}, key)
        return both, both
    if semicolons:
        return Marks({",": True}, key), Marks({}, key)
    return Marks({".": True}, key), Marks({",": False}, key)


def count(value: object, marks: Marks) -> int:
    """A whole number of tokens, from 0 up."""
    number = nonnegative(value, marks)
    if number > limits.MAX_TOKENS:
        raise ValueError(f"is over the limit of {limits.MAX_TOKENS:,} tokens")
    if number != (whole := int(number)):
        raise ValueError("is not a whole number")
    return whole


def count_or_blank(value: object, marks: Marks) -> int:
    """A count that a log need not have, and may then write as NaN or -1."""
    return ABSENT if _label(value) in _NO_LABEL else count(value, marks)


def is_date_time(value: object) -> bool:
    return isinstance(value, str) and ":" in value


def number_ticks(value: object, marks: Marks) -> Time:
    if is_date_time(value):
        raise ValueError("is a date-time, but earlier rows have numbers")
    if (number := nonnegative(value, marks)) > 2**63 - 1:
        raise ValueError("is out of range for a time")
    return divmod(round(number * TICKS), TICKS)


def delay_ticks(value: object, marks: Marks) -> Time:
    if is_date_time(value) or isinstance(value, timedelta):
        raise ValueError("is not a number")
    return number_ticks(value, marks)


def duration_ticks(value: timedelta) -> Time:
    """Read a span of time in seconds."""
    if value.days < 0:
        raise ValueError("is negative")
    return value // timedelta(seconds=1), value.microseconds * 1000


def date_time_ticks(value: object, time_format: str | None) -> Time:
    """Read an ISO date-time, or one in strptime's `time_format`, as seconds since 1970. The default zone is UTC."""
    text, decimals = str(value), ""
    if not time_format:
        if not (parts := _DATE_TIME.fullmatch(text)):
            raise ValueError(
                "is not a date-time like 2024-01-31 18:15:46.25; say how it is written, "
                "as in trace.time_format='%d/%m/%Y %H:%M:%S'"
            )
        year, month, day, hour, rest, decimals, zone = parts.groups("")
        zone = re.sub("^(UTC|GMT|Z)", "", zone.upper())
        text = f"{year}-{month:0>2}-{day:0>2}T{hour:0>2}:{rest}{zone}"
    try:
        moment = datetime.strptime(text, time_format) if time_format else datetime.fromisoformat(text)
        since = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH
    except (ValueError, re.error) as error:
        raise ValueError(f"is not a valid date-time for trace.time_format={time_format or 'null'}") from error
    if since.days < 0:
        raise ValueError("is before 1970")
    seconds, ticks = duration_ticks(since)
    return seconds, ticks + int(decimals[:9].ljust(9, "0"))


def packed_ids(value: object) -> bytes:
    """A list of ids, or the text of one, as 64 bits each."""
    if isinstance(value, str):
        if value.startswith("[") != value.endswith("]") or "..." in value:
            raise ValueError("is cut short")
        value = [] if value in _NO_LABEL else re.findall(r"[^\s,;|'\"\[\]()]+", value)
        with suppress(ValueError):
            value = [*map(int, value)]
    if not isinstance(value, list):
        raise ValueError("is not a list")
    try:
        return array("q", value).tobytes()
    except (TypeError, OverflowError):
        return array("q", map(_id, value)).tobytes()


def session(value: object) -> int:
    """Return a number that stands for the label: the label itself if it is a plain integer, else its hash."""
    if not (label := _label(value)) or label in _NO_LABEL:
        return ABSENT
    is_plain = re.fullmatch("0|-?[1-9][0-9]{0,18}", label) and -(2**63) <= int(label) < 2**63
    return int(label) if is_plain else _hash(label)


def is_local(scope: object) -> bool:
    if (word := str(scope).lower()) not in ("local", "global"):
        raise ValueError("is neither local nor global")
    return word == "local"


def class_name(value: object) -> str:
    if isinstance(value, list):
        raise ValueError("is a list, not a name")
    return _plain_name(value if isinstance(value, str) else _label(value))


@lru_cache(maxsize=1024)  # millions of rows share a few names
def _plain_name(text: str) -> str:
    name = " ".join(unicodedata.normalize("NFKC", text).split())
    if len(name) > limits.MAX_NAME_CHARS:
        raise ValueError(f"is over the limit of {limits.MAX_NAME_CHARS} characters for a name")
    if any(unicodedata.category(char) in ("Cc", "Cs") for char in name):
        raise ValueError("is not a printable name")
    return name


def _label(value: object) -> str:
    """An identifier, equal however a number is spelled."""
    return str(value).removesuffix(".0")


def _id(value: object) -> int:
    label = _label(value)
    if not (isinstance(value, int | str) or label.lstrip("-").isdigit()):
        raise ValueError(f"holds {label[:40]}, which is not an integer or a string")
    with suppress(ValueError):
        if -(2**63) <= (number := int(label)) < 2**63:
            return number
    return _hash(label)


def _hash(label: str) -> int:
    digest = hashlib.blake2b(label.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


def nonnegative(value: object, marks: Marks) -> int | Decimal:
    """A finite number from 0 up."""
    text = str(value)
    if text.isdecimal() and len(text) < 30:
        return int(text)
    try:
        number = Decimal(
            _without_separators(text.translate(_FULL_WIDTH), marks) if isinstance(value, str) else text
        )
    except InvalidOperation:
        raise ValueError("is not a number") from None
    if not number.is_finite():
        raise ValueError("is not a finite number")
    if number < 0:
        raise ValueError("is negative")
    return number


def _without_separators(text: str, marks: Marks) -> str:
    if either := _EITHER_MARK.fullmatch(text):
        if either[1] not in marks.is_decimal:
            raise ValueError(f"is ambiguous; set {marks.key} to point or comma")
        return text.replace(either[1], "." if marks.is_decimal[either[1]] else "")
    if _WITH_POINT.fullmatch(text):
        return re.sub(f"[,{_SPACES}]", "", text)
    if _WITH_COMMA.fullmatch(text):
        return re.sub(f"[.{_SPACES}]", "", text).replace(",", ".")
    return text
