"""`cascade COMMAND --help`"""

import itertools
import textwrap
from collections.abc import Iterable
from types import ModuleType

from cascade.config.compose import choices_of, compose, to_override
from cascade.config.folders import is_group
from cascade.config.meanings import Meanings
from cascade.config.schema import Config, flatten


def print_help(name: str, command: ModuleType, overrides: list[str]) -> None:
    """The defaults are those of the groups that the overrides choose, as with `preset=vllm --help`."""
    pairs = (override.partition("=") for override in overrides)
    choices = [f"{key}={value}" for key, _, value in pairs if is_group(key) and value in choices_of(key)]
    meanings, values = Meanings(command.CONFIG), compose(command.CONFIG, choices)
    print(f"usage: cascade {name} [KEY=VALUE ...]\n\n{str(command.__doc__).strip()}")
    if meanings.groups:
        print("\nGroups of keys, and their choices:")
    for group, meaning in meanings.groups.items():
        _print_keys([f"{group}={'|'.join(choices_of(group))}"], meaning)
    print("\nKeys, their defaults and their meanings:")
    # The command's own keys come before the many that it shares with a simulation.
    keys = sorted(flatten(values), key=lambda item: item[0].partition(".")[0] in Config.__struct_fields__)
    for meaning, alike in itertools.groupby(keys, lambda item: meanings.of(item[0])):
        _print_keys(itertools.starmap(to_override, alike), meaning)


def _print_keys(settings: Iterable[str], meaning: str) -> None:
    print(*(f"  {each}" for each in settings), textwrap.indent(textwrap.fill(meaning, 94), " " * 6), sep="\n")
