"""`cascade init`. tests/live/test_installed.py runs the pipeline that it lays out."""

import tomllib
from pathlib import Path

import pytest

from cascade.cli.commands.init import LAYOUT
from cascade.cli.main import main

ROOT = Path(__file__).parents[2]


def test_it_lays_out_every_rule_and_completes_a_half_made_folder(capsys):
    assert main(["init", "my study"]) == 0
    assert "cd 'my study'" in capsys.readouterr().out
    Path("my study/workflow/rules/fit.smk").unlink()
    assert main(["init", "out=my study"]) == 0
    for file in (ROOT / "Snakefile", ROOT / "profiles/default/config.yaml", *ROOT.glob("workflow/*/*")):
        assert Path("my study", file.relative_to(ROOT)).read_bytes() == file.read_bytes()


def test_it_writes_nothing_beside_an_edited_file(capsys):
    Path("mine/workflow/rules").mkdir(parents=True)
    Path("mine/workflow/rules/fit.smk").write_text("mine")
    assert main(["init", "mine"]) == 2
    assert "fit.smk exists and differs" in capsys.readouterr().err
    assert [file.read_text() for file in Path("mine").rglob("*") if file.is_file()] == ["mine"]


@pytest.mark.parametrize("arguments", [[], ["a", "b"]])
def test_it_needs_one_folder(arguments, capsys):
    assert main(["init", *arguments]) == 2
    assert "cascade init DIR" in capsys.readouterr().err


def test_the_wheel_carries_what_it_lays_out():
    wheel = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]["targets"]["wheel"]
    assert wheel["force-include"] == {name: f"cascade/{name}" for name in ("conf", *LAYOUT)}
