"""profiles/slurm on a real Slurm of one node: `apt-get install slurmctld slurmd slurm-client munge iproute2`."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from support.runs import ROOT, command, products, tracked

pytestmark = pytest.mark.skipif(os.geteuid() or not shutil.which("slurmctld"), reason="needs Slurm, and root")

NAMESPACES = ["unshare", "--net", "--uts", "--pid", "--mount", "--mount-proc", "--kill-child"]
# This Slurm has no accounting database, and its jobs are short.
FLAGS = ["--slurm-no-account", "--slurm-status-command=squeue", "--slurm-init-seconds-before-status-checks=2"]


def on_slurm(state, arguments):
    subprocess.run([*NAMESPACES, Path(__file__).with_name("slurm.sh"), state, *arguments], check=True)


def test_the_results_are_those_of_a_local_run(tmp_path, tmp_path_factory, unbroken):
    state = tmp_path_factory.mktemp("slurm")
    on_slurm(
        state, command(f"--profile={ROOT / 'profiles/slurm'}", "--seconds-between-status-checks=2", *FLAGS)
    )
    assert products(tmp_path) == products(unbroken)
    assert tracked(tmp_path) == tracked(unbroken)
    states = re.findall(r"JobState=(\w+)", (state / "jobs.txt").read_text())
    assert set(states) == {"COMPLETED"}
    assert len(states) > len(list(Path("results/_store/sweeps").iterdir()))
