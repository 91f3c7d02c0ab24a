"""JSON that is not an object on each line: an array, one document, or several in a row."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from cascade.errors import InputError
from cascade.traces import limits
from cascade.traces.readers.source import Records, RowError
from cascade.traces.readers.stream import Cursor, TextFile

OPENS_AN_ARRAY = re.compile(r'\s*\[\s*([{\[\]"]|[\d.]+\s*[,\]]\s*([\d.]|$)|$)')  # and is no title in brackets

_NOT_SPACE = re.compile(r"[^\s\x1a]")
_COMMENT = re.compile(r"\n(?:#(?=\s)|//|```).*")
_SKIMMER = json.JSONDecoder(object_pairs_hook=len, parse_float=len, parse_int=len)  # it keeps next to nothing


def check_objects(file: TextFile) -> None:
    """Raise an InputError for too many objects, each of which may be a row. Lines do not bound them here."""
    if file.chars > limits.MAX_ROWS:
        with file.cursor() as cursor:
            count = 0
            for chunk in file.chunks(cursor):
                if (count := count + chunk.text.count("{")) > limits.MAX_ROWS:
                    raise InputError(
                        f"{file.path}: over the limit of {limits.MAX_ROWS:,} rows or JSON objects; "
                        "cut a shorter period from it"
                    )


def json_objects(file: TextFile, first_line: int, parse_float: Callable[[str], Any]) -> Records:
    """Yield the objects at the top, or in arrays at the top, one by one. NaN and Infinity are numbers."""
    with file.cursor(first_line) as cursor:
        window = _Window(file, cursor, first_line, json.JSONDecoder(parse_float=parse_float))
        while window.peek():
            for line, value in _items(window) if window.take("[") else [window.value()]:
                if not isinstance(value, dict):
                    raise RowError(file.path, line, f"expected a JSON object, not {str(value)[:40]}")
                yield line, value


def _items(window: "_Window") -> Iterator[tuple[int, object]]:
    if window.take("]"):
        return
    yield window.value()
    while not window.take("]"):
        if not window.take(","):
            raise window.invalid("expected ',' or ']'" if window.peek() else "the file ends inside an array")
        yield window.value()


class _Window:
    """The next part of a file's text, in whole lines. An array may be larger than memory, but no value in it."""

    def __init__(self, file: TextFile, cursor: Cursor, line: int, decoder: json.JSONDecoder) -> None:
        self._file, self._cursor, self._decoder = file, cursor, decoder
        self._text, self._at, self._line = "", 0, line

    def peek(self) -> str:
        """Return the next character that is not a space, or "" at the end of the file."""
        while not (found := _NOT_SPACE.search(self._text, self._at)):
            if not self._fill():
                return ""
        self._advance(found.start())
        return found[0]

    def take(self, char: str) -> bool:
        is_next = self.peek() == char
        self._at += is_next
        return is_next

    def value(self) -> tuple[int, object]:
        """Return the next value, with its first line."""
        self.peek()
        if self._file.chars > self._file.max_line_chars:
            self._check_length()
        if not (found := self._decoded(self._decoder)):
            raise self.invalid("the file ends inside the value that starts here")
        line = self._line
        self._advance(found[1])
        return line, found[0]

    def invalid(self, reason: object) -> InputError:
        return RowError(self._file.path, self._line, f"invalid JSON: {reason}")

    def _check_length(self) -> None:
        """Find the value's end without building it, which would take many times the memory of its text."""
        found = self._decoded(_SKIMMER) or (self._fill() and self._decoded(_SKIMMER))
        if (found[1] if found else len(self._text)) - self._at > self._file.max_line_chars:
            raise RowError(
                self._file.path,
                self._line,
                f"over the limit of {self._file.max_line_chars:,} characters for one JSON object; "
                "write an object for each request, on a line each or in one array",
            )

    def _decoded(self, decoder: json.JSONDecoder) -> tuple[object, int] | None:
        """Return the next value and its end, or None if it runs past the window."""
        try:
            return decoder.raw_decode(self._text, self._at)
        except json.JSONDecodeError as error:
            if not _NOT_SPACE.search(self._text, error.pos):
                return None
            self._advance(error.pos)
            raise self.invalid(f"{error.msg.removesuffix(' at')} at column {error.colno}") from error
        except (ValueError, ArithmeticError) as error:
            raise self.invalid("a number is out of range") from error
        except RecursionError as error:
            raise self.invalid("it is nested too deeply") from error

    def _advance(self, to: int) -> None:
        self._line += self._text.count("\n", self._at, to)
        self._at = to

    def _fill(self) -> bool:
        """Read on until the window holds more than the longest value. Returns False at the end of the file."""
        room = min(self._file.max_line_chars, self._file.chars) + 1 - (len(self._text) - self._at)
        if not (chunk := self._cursor.chunk(max(room, 0))):
            return False
        self._text, self._at = self._text[self._at :] + _COMMENT.sub("\n", "\n" + chunk.text)[1:], 0
        return True
