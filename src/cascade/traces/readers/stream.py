"""From a file's bytes to its lines, whatever its encoding, and compressed or not."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TextIO, cast

from tqdm import tqdm

from cascade.errors import InputError
from cascade.traces import limits
from cascade.traces.readers.source import RowError

Lines = Iterator[tuple[int, str]]

_GZIP = b"\x1f\x8b"
_CHUNK_CHARS = 2**20


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("cascade.cp1252", _as_windows_1252)


@contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    """The file's bytes, decompressed. A fault in reading them becomes an InputError."""
    try:
        with path.open("rb") as file:
            yield cast(BinaryIO, gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP) else file)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path}: a damaged or cut-off gzip file: {error}") from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from error


def lines(path: Path) -> Lines:
    """Each line with its number. The limits are checked first, which is far quicker than parsing."""
    with opened(path) as binary, io.TextIOWrapper(binary, _encoding(path, binary), "cascade.cp1252") as file:
        total = _count_lines(path, file)
        file.seek(0)
        with tqdm(file, path.name, total, leave=False, unit=" lines", delay=1, disable=None) as progress:
            for line, text in enumerate(progress, 1):
                yield line, text.lstrip("\ufeff")  # files joined end to end have a byte order mark each


def _encoding(path: Path, file: BinaryIO) -> str:
    start = file.read(4096)
    file.seek(0)
    for encoding in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"):
        text = codecs.decode(start, encoding, "replace").lstrip("\ufeff")
        # Prompts in a log may be in any script, but bytes in the wrong encoding give next to no ASCII.
        plain = sum(char.isascii() for char in text)
        if not re.search(r"[\x00-\x08\x0e-\x19]", text) and plain >= min(len(text) / 2, 20):
            return encoding
    raise InputError(f"{path}: a binary file, not JSONL, CSV, Parquet or gzip; unpack or export it first")


def _count_lines(path: Path, file: TextIO) -> int:
    count = chars = line_chars = 0
    while chunk := file.read(min(_CHUNK_CHARS, limits.MAX_LINE_CHARS)):
        first, newline, _ = chunk.partition("\n")
        line_chars += len(first)
        if line_chars > limits.MAX_LINE_CHARS:
            raise RowError(path, count + 1, f"over the limit of {limits.MAX_LINE_CHARS:,} characters a line")
        if newline:
            line_chars = len(chunk) - chunk.rindex("\n") - 1
        count, chars = count + chunk.count("\n"), chars + len(chunk)
        limits.check_size(path, rows=count - 1, size_bytes=chars)  # one line may be a header
    return count
