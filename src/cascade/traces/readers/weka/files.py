"""The sessions in a file or a folder: one on each line, each over many lines, or an array of them."""

import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from cascade.errors import InputError
from cascade.traces import limits
from cascade.traces.catalogue import session_files
from cascade.traces.readers.stream import TextFile, content, opened
from cascade.traces.readers.weka.schema import Session

_SAMPLE_BYTES = 2**20
_MARKS = (
    rb"\A[^\[,]*?(\[\s*)?\{",
    rb'"requests"\s*:\s*\[\s*[{\]]',
    rb'(?s)"(in|t)"\s*:|\A(?=.*?"block_size").*?"requests"\s*:\s*\[\s*\]',  # its times, or an empty session
)
_DECODER = msgspec.json.Decoder(Session | list[Session], strict=False)  # which takes 64.0 and "64" for 64


def is_weka(path: Path) -> bool:
    if path.is_dir():
        return True
    with opened(path) as file:
        sample = file.read(_SAMPLE_BYTES).replace(b"\0", b"")  # which leaves ASCII of UTF-16 and UTF-32
    return b'"requests"' in sample and all(re.search(mark, sample) for mark in _MARKS)


def sessions(path: Path) -> Iterator[tuple[str, Session]]:
    """Yield each session with its place, for messages."""
    chars = 0
    for each in session_files(path) if path.is_dir() else [path]:
        file = TextFile(each)
        limits.check_size(path, size_bytes=(chars := chars + file.chars))
        for line, text in _documents(file):
            try:
                decoded = _DECODER.decode_lines(text)
            except msgspec.ValidationError as error:
                reason = str(error).replace("`$[0]", "`$")
                raise InputError(f"{each}:{line}: not a session in Weka's format: {reason}") from error
            except msgspec.DecodeError as error:
                raise InputError(f"{each}:{line}: invalid JSON from this line on: {error}") from error
            except RecursionError as error:
                raise InputError(f"{each}:{line}: the JSON is nested too deeply") from error
            for value in decoded:
                yield from (
                    (f"{each}:{line}", one) for one in (value if isinstance(value, list) else [value])
                )


def _documents(file: TextFile) -> Iterator[tuple[int, str]]:
    """Yield texts of whole sessions, with their first lines. Unless the first line is one, that is the whole file."""
    with file.cursor() as cursor:
        lines = content(cursor.lines())
        line, text = next(lines, (1, ""))
        if text.rstrip().endswith("}") and text.count("{") <= text.count("}"):
            yield line, text
            yield from lines
        else:
            yield line, text + "".join(chunk.text for chunk in file.chunks(cursor))
