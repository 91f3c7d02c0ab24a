"""Whole runs of the smoke experiment. They take minutes, so they run only when named: `make test-system`."""

import subprocess

import pytest

from support.runs import command


@pytest.fixture(scope="session")
def unbroken(tmp_path_factory):
    """The folder of a local run that nothing disturbed."""
    folder = tmp_path_factory.mktemp("unbroken")
    subprocess.run(command("--cores=2"), cwd=folder, check=True)
    return folder
