"""What a policy file's functions name, read from their bytecode without running them."""

import dis
from collections.abc import Iterable, Iterator, Mapping
from types import CodeType, FunctionType
from typing import NamedTuple


class Names(NamedTuple):
    globals: set[str]
    attributes: set[str]
    sets_attributes: bool


def instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Also those of the functions and comprehensions inside it."""
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from instructions(inner)


def names_reached(functions: Mapping[str, FunctionType], roots: Iterable[str]) -> Names:
    """What the functions `roots` name, and those of `functions` that they call in turn."""
    found: set[str] = set()
    steps: list[dis.Instruction] = []
    waiting = list(roots)
    while waiting:
        steps += instructions(functions[waiting.pop()].__code__)
        named = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
        waiting += (named - found) & functions.keys()
        found = named
    attributes = {step.argval for step in steps if step.opname.endswith(("_ATTR", "_METHOD"))}
    return Names(found, attributes, any(step.opname == "STORE_ATTR" for step in steps))


def names_at_top(module: CodeType) -> set[str]:
    """The globals that a file reads outside its functions."""
    return {step.argval for step in instructions(module) if step.opname == "LOAD_NAME"}
