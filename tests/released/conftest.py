"""The two promises, frozen: programs written against release fb898f6 still run, and its files still open.

NEVER EDIT THIS FOLDER TO FIT LATER CODE. It passes on that release, which also wrote every expected value
in files/. When a test here fails, mend the product. It uses only what a user of that release could use,
but for `cluster.ties=first`, which undoes one correction of a wrong result, and the keys that give Cascade+ the
switches that it had then.
"""

import runpy
import shutil
import sys
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def users_folder(tmp_path, monkeypatch):
    """Work in a copy of files/: the user's own inputs, and under stored/ what the release made of them."""
    shutil.copytree(Path(__file__).parent / "files", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def python_m(monkeypatch):
    """`python -m MODULE ARGUMENT...` in this process. It returns what the program exits with."""

    def run(module, *arguments):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "argv", [module, *arguments])
            patch.delitem(sys.modules, module, raising=False)
            try:
                runpy.run_module(module, run_name="__main__")
            except SystemExit as ending:
                return ending.code or 0
        return 0

    return run
