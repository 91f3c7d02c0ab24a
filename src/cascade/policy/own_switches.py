"""Finds switches that a policy file means to set, and that the config, which does not run it, would miss."""

import ast
import difflib
from collections.abc import Iterator, Mapping
from typing import Any

from cascade.config.policy_paths import SWITCHES


def missed_switches(
    tree: ast.Module, declared: dict[str, Any] | None, executed: Any, unread: Mapping[str, Any]
) -> Iterator[tuple[int, str]]:
    """Yield each mistake's line and reason. `unread` has the globals that nothing in the file reads."""
    if executed != declared:
        reason = f"{SWITCHES} is read without running the file, so write it once, at the top level, as a dict"
        yield _last_line(tree, SWITCHES), f"{reason} of plain values"
    for name, value in unread.items():
        is_near = name != SWITCHES and difflib.get_close_matches(name.upper(), [SWITCHES], cutoff=0.75)
        if is_near and isinstance(value, dict | type):
            yield _last_line(tree, name), f"nothing reads {name}; did you mean {SWITCHES} = {{...}}?"


def _last_line(tree: ast.Module, name: str) -> int:
    named = (node for node in ast.walk(tree) if name in (getattr(node, "id", ""), getattr(node, "name", "")))
    return max((getattr(node, "lineno", 1) for node in named), default=1)
