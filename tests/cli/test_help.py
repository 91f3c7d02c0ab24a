"""`--help` says what each key means, from the comment beside the key."""

from importlib import import_module

import pytest

from cascade.cli.main import COMMANDS, main
from cascade.config.compose import compose
from cascade.config.meanings import Meanings
from cascade.config.schema import flatten

PRIMARIES = ["sweep", *(import_module(f"cascade.cli.commands.{name}").CONFIG for name in COMMANDS)]


@pytest.mark.parametrize("primary", PRIMARIES)
def test_every_key_has_a_comment_beside_it(primary):
    """A new key needs one on its own line: in conf/, or for a policy's in config/schema.py."""
    meanings = Meanings(primary)
    keys = [*meanings.groups, *dict(flatten(compose(primary, [])))]
    assert [key for key in keys if not meanings.of(key)] == []


def test_a_key_is_followed_by_its_own_meaning(capsys):
    assert main(["plan", "hardware=linear", "preset=vllm", "--help"]) == 0
    lines = [line.strip() for line in capsys.readouterr().out.splitlines()]
    expected = {
        "engine.token_budget=auto": "tokens in a step",
        "capacity.attainment=0.9": "the share of every input-length bin",
        "hardware.per_token_ms=0.025": "each batched token",
        "policy.spill=false": "go to DRAM",
        "trace.columns.tenant=null": "the column of trace.path",
        "preset=paper|vllm": "`vllm serve`",
    }
    assert {key: words for key, words in expected.items() if words not in lines[lines.index(key) + 1]} == {}
    assert lines.index("search=null") < lines.index("seed=0")
