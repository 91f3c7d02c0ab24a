"""From a file's bytes to its lines, whatever its encoding, and compressed or not."""

import gzip
import io
import math
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple, TextIO, cast

import charset_normalizer

from cascade.errors import InputError
from cascade.traces import limits
from cascade.traces.readers.source import RowError

Lines = Iterator[tuple[int, str]]  # each with its number

CHUNK_CHARS = 2**20
_GZIP = b"\x1f\x8b"
_ENCODINGS = [
    "utf_8",
    "utf_16",
    "utf_16_le",
    "utf_16_be",
    "utf_32",
    "utf_32_le",
    "utf_32_be",
    "cp1252",
    "latin_1",
]
_SAMPLE_BYTES = 2**25
# A row of dashes or the like at the top, in whole characters of any encoding. It would count as the opening words.
_RULED_LINE = re.compile(rb"(?s)\A(.{0,16}?)(.{4})\2+")
_BINARY = re.compile(r"[\x00-\x08\x0e-\x19]|\A\ufeff?[^\x00-\x7f\ufeff]+\Z")  # a control code, or no ASCII
_FILLER = re.compile(r"[\s\x1a]*$|#(\s|$)|//|```")  # a blank line or a comment, but not a spreadsheet's #N/A
# Files joined end to end have one each. The second spelling is UTF-8's, in a file that is otherwise Windows-1252.
_BYTE_ORDER_MARKS = re.compile("(?m)^(\ufeff|ï»¿)+")
_PROGRESS_CHARS = 10**8  # a smaller file is read in a second or two


class Chunk(NamedTuple):
    """Whole lines of a file."""

    numbers: range
    text: str

    def lines(self) -> Lines:
        return zip(self.numbers, io.StringIO(self.text), strict=False)


class Cursor:
    """An open text file, which can be read by the line and by the chunk in turn."""

    def __init__(self, file: TextIO, next_line: int) -> None:
        self._file = file
        self._next_line = next_line

    def lines(self) -> Lines:
        while chunk := self.chunk(0):
            yield chunk.numbers[0], chunk.text

    def chunk(self, chars: int) -> Chunk | None:
        """Read this many characters and the rest of their last line. Returns None at the end of the file."""
        if not (text := self._file.read(chars) + self._file.readline()):
            return None
        first = self._next_line
        self._next_line += text.count("\n") + (not text.endswith("\n"))
        if not text.isascii():
            text = _BYTE_ORDER_MARKS.sub("", text)
        return Chunk(range(first, self._next_line), text)


class TextFile:
    """A text file within the limits. They are checked first, which is far quicker than parsing."""

    def __init__(self, path: Path, max_line_chars: int | None = None) -> None:
        self.path = path
        self.max_line_chars = max_line_chars or limits.MAX_LINE_CHARS
        self._encoding = _encoding(path)
        with self._opened() as file:
            try:
                self.chars = _check_text(path, file, self.max_line_chars)
            except UnicodeError as error:  # it was taken for UTF-16 or 32, but has no byte-order mark
                raise _binary_file(path) from error

    @contextmanager
    def cursor(self, first_line: int = 1) -> Iterator[Cursor]:
        with self._opened() as file:
            for _ in range(first_line - 1):
                file.readline()
            yield Cursor(file, first_line)

    def chunks(self, cursor: Cursor) -> Iterator[Chunk]:
        """Yield the rest of the file, with a progress bar if it is large."""
        chunks = iter(lambda: cursor.chunk(CHUNK_CHARS), None)
        if self.chars < _PROGRESS_CHARS:
            return chunks
        from tqdm import tqdm

        total = self.chars // CHUNK_CHARS
        return iter(tqdm(chunks, self.path.name, total, leave=False, unit=" MB", delay=1, disable=None))

    @contextmanager
    def _opened(self) -> Iterator[TextIO]:
        with opened(self.path) as binary, io.TextIOWrapper(binary, self._encoding, "replace") as file:
            yield file


@contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    """Open the file's bytes, decompressed. A fault in reading them becomes an InputError."""
    try:
        with path.open("rb") as file:
            yield cast(BinaryIO, gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP) else file)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path}: a damaged or cut-off gzip file: {error}") from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from error


def _encoding(path: Path) -> str:
    with opened(path) as file:
        sample = file.read(_SAMPLE_BYTES)
        while not sample[-4:].isascii() and (more := file.read(2**16)):  # do not end inside a character
            sample += more
    # An encoding must decode the whole sample. The library then scores how much the text looks like prose,
    # which rows of numbers never do, so only the opening words are scored, and no score is too low.
    match = charset_normalizer.from_bytes(
        _RULED_LINE.sub(rb"\1", sample),
        cp_isolation=_ENCODINGS,
        steps=1,
        chunk_size=16,
        threshold=math.inf,
        language_threshold=math.inf,
        preemptive_behaviour=False,
    ).best()
    if match is None:
        raise _binary_file(path)
    return match.encoding


def _check_text(path: Path, file: TextIO, max_line_chars: int) -> int:
    """Raise an InputError for a binary file or one that is past a limit, and return its characters."""
    count = chars = line_chars = 0
    while chunk := file.read(min(CHUNK_CHARS, max_line_chars)):
        if not chars and (found := _BINARY.search(chunk, 0, 4096)):
            line = chunk.count("\n", 0, found.start()) + 1
            raise _binary_file(path, f" (line {line} has the character {found[0][0]!a})")
        first, newline, _ = chunk.partition("\n")
        line_chars += len(first)
        if line_chars > max_line_chars:
            reason = f"over the limit of {max_line_chars:,} characters a line; give each request its own"
            raise RowError(path, count + 1, reason)
        if newline:
            line_chars = len(chunk) - chunk.rindex("\n") - 1
        count, chars = count + chunk.count("\n"), chars + len(chunk)
        limits.check_size(path, rows=count - 1, size_bytes=chars)  # one line may be a header
    return chars


def _binary_file(path: Path, evidence: str = "") -> InputError:
    return InputError(
        f"{path}: a binary file{evidence}, not JSONL, CSV, Parquet or gzip; unpack or export it first"
    )


def content(lines: Lines) -> Lines:
    """Leave out blank lines and comments."""
    return (each for each in lines if not _FILLER.match(each[1]))
