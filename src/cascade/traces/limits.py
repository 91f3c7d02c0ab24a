"""The most that a trace file may hold. Each is well above what real traces need."""

from pathlib import Path

from cascade.errors import InputError

MAX_ROWS = 30_000_000  # or objects in a JSON document
MAX_BYTES = 8 * 10**9  # once decompressed
MAX_LINE_CHARS = 64 * 10**6  # also of one JSON object, over however many lines
MAX_TOKENS = 10**8  # of one prompt, or of one reply
MAX_CLASSES = 64
MAX_NAME_CHARS = 100  # of a class or a tenant
MAX_SESSION_REQUESTS = 50_000  # in Weka's format, where finding its agents takes quadratic time at worst
MAX_AGENT_DEPTH = 16


def check_size(path: Path | str, *, rows: int = 0, size_bytes: int = 0) -> None:
    if rows > MAX_ROWS:
        raise InputError(f"{path}: over the limit of {MAX_ROWS:,} rows; cut a shorter period from it")
    if size_bytes > MAX_BYTES:
        raise InputError(
            f"{path}: over the limit of {MAX_BYTES / 1e9:g} GB, uncompressed; "
            "cut a shorter period from it, or drop the columns that are not read"
        )
