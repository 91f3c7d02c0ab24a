"""What each key means, for --help. The one source is the comment beside the key, where it is declared."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import cast

import yaml

from cascade.config.folders import CONF, built_in
from cascade.config.schema import PolicyConfig, Switches


class Meanings:
    """Of the keys of conf/`primary`.yaml, and of all that its `defaults` bring in."""

    def __init__(self, primary: str) -> None:
        self.groups: dict[str, str] = {}  # by group, such as "model"
        self._by_key: dict[str, str] = {}
        self._read(CONF / f"{primary}.yaml", "")

    def of(self, key: str) -> str:
        """Return the key's own comment, else that of the nearest mapping that holds it, else nothing."""
        while key and key not in self._by_key:
            key = key.rpartition(".")[0]
        return self._by_key.get(key, "")

    def _read(self, path: Path, prefix: str) -> None:
        text = path.read_text(encoding="utf-8")
        lines = text.splitlines()
        for key, value in cast(yaml.MappingNode, yaml.compose(text, yaml.SafeLoader)).value:
            if key.value != "defaults":
                self._by_key |= _comments(key, value, lines, prefix)
                continue
            for entry in value.value:
                if isinstance(entry, yaml.MappingNode):
                    ((group, choice),) = entry.value
                    self._read_group(group.value, _comment(choice, lines))
                elif (name := entry.value.partition("@"))[0] != "_self_" and path.parent == CONF:
                    self._read(CONF / f"{name[0]}.yaml", f"{name[2]}." if name[2] else "")

    def _read_group(self, group: str, meaning: str) -> None:
        if not group.isidentifier():  # an `override` or an `optional` adds no keys
            return
        self.groups[group] = self._by_key[group] = meaning
        if group == "policy":
            self._by_key |= _policy_comments()
        for path in (CONF / group).glob("base.yaml"):  # a preset only changes the keys of others
            for each in [*(path.with_stem(name) for name in built_in(group)), path]:
                self._read(each, f"{group}.")


def _comments(key: yaml.Node, value: yaml.Node, lines: list[str], prefix: str) -> Iterator[tuple[str, str]]:
    is_section = isinstance(value, yaml.MappingNode) and not value.flow_style
    if comment := _comment(key if is_section else value, lines):
        yield f"{prefix}{key.value}", comment
    for inner in value.value if is_section else ():
        yield from _comments(inner[0], inner[1], lines, f"{prefix}{key.value}.")


def _comment(node: yaml.Node, lines: list[str]) -> str:
    """The comment that follows a node on its last line."""
    return lines[node.end_mark.line][node.end_mark.column :].partition("#")[2].strip()


def _policy_comments() -> dict[str, str]:
    source = inspect.getsource(Switches) + inspect.getsource(PolicyConfig)
    return {
        f"policy.{key}": text for key, text in re.findall(r"^    (\w+): .*?  # (.*)", source, re.MULTILINE)
    }
