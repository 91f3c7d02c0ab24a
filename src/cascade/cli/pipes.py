"""Output to a reader that may leave early, as `head` does."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO, cast


@contextmanager
def outliving_the_reader() -> Iterator[None]:
    """Drop what is printed to a closed pipe, so that the command still writes its files."""
    out, err = (cast(TextIO, stream and _Stream(stream)) for stream in (sys.stdout, sys.stderr))
    with redirect_stdout(out), redirect_stderr(err):
        try:
            yield
        finally:
            with suppress(OSError):  # Python flushes again as it exits, and then reports any other fault
                print(end="", flush=True)


class _Stream:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._dropped_if_closed():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._dropped_if_closed():
            self._stream.flush()

    @contextmanager
    def _dropped_if_closed(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
