"""The `hash` of a policy file. Python's own is salted for strings, so it differs between processes."""

from typing import Any


def stable_hash(value: Any) -> int:
    return hash(without_strings(value))


def without_strings(value: Any) -> Any:
    """Put a number in the place of each string. The simulator gives this function a compiled form of its own."""
    if isinstance(value, tuple):
        return tuple(map(without_strings, value))
    return number_of(value) if isinstance(value, str) else value


def number_of(text: str) -> int:
    """FNV-1a in 32 bits, over code points."""
    number = 0x811C9DC5
    for character in text:
        number = (number ^ ord(character)) * 0x01000193 & 0xFFFFFFFF
    return number ^ number >> 16  # its low bits mix poorly, and a remainder reads just those
