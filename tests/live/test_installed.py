"""The package installed outside the checkout, in a new environment. It needs a package index, and no vLLM."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import cascade

ROOT = Path(__file__).parents[2]
SMALL = ["trace=reasoning", "trace.fraction=0.01"]
UV = [sys.executable, "-m", "uv", "--quiet"]


def call(*command, cwd=None):
    # Only the engine's cache is shared with the checkout, to spare a compilation.
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    return done.stdout


def new_environment():
    call(sys.executable, "-m", "venv", "--without-pip", "env")
    call(*UV, "pip", "install", "--python", "env", "--requirement", ROOT / "requirements.lock")
    return Path("env/bin").absolute()


def from_a_wheel():
    call(*UV, "build", "--out-dir", "dist", ROOT)  # by way of the source archive, as a release is
    return next(Path("dist").glob("*.whl"))


def from_git():
    """It installs the last commit, so commit first."""
    return f"git+{ROOT.as_uri()}@{call('git', 'rev-parse', 'HEAD', cwd=ROOT).strip()}"


@pytest.mark.parametrize("source", [from_a_wheel, from_git])
def test_it_simulates_and_runs_the_pipeline_elsewhere(source):
    scripts = new_environment()
    call(sys.executable, "-m", "pip", "--python", scripts / "python", "install", "--no-deps", source())
    home = call(scripts / "python", "-c", "from cascade.cli.compose import CONF; print(CONF)")
    assert Path(home.strip()).is_relative_to(scripts.parent)

    call(scripts / "cascade", "simulate", *SMALL, "out=there")
    assert json.loads(Path("there/summary.json").read_text()) == cascade.simulate(*SMALL).summary

    call(scripts / "cascade", "init", "my study")
    smoke = ["--config", "hydra=experiment=smoke"]
    call(scripts / "snakemake", "--cores", "2", "all", *smoke, cwd="my study")
    assert Path("my study/paper_figures/fig08_goodput.pdf").read_bytes().startswith(b"%PDF")
    assert 'id="fig08_goodput"' in Path("my study/results/default/report.html").read_text()
