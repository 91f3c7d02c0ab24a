"""The package installed outside the checkout, in a new environment. It needs a package index, and no vLLM."""

import json
import os
import subprocess
import sys
from pathlib import Path

import cascade

ROOT = Path(__file__).parents[2]
SMALL = ["trace=reasoning", "trace.fraction=0.01"]
UV = [sys.executable, "-m", "uv", "--quiet"]


def call(*command, cwd=None):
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


def installed(source):
    """Install it, check a simulation against the checkout's, and lay out a pipeline. Returns Snakemake's command."""
    scripts = new_environment()
    call(
        sys.executable,
        "-m",
        "pip",
        "--python",
        scripts / "python",
        "install",
        "--no-deps",
        "--no-compile",
        source,
    )
    home = call(scripts / "python", "-c", "from cascade.config.compose import CONF; print(CONF)")
    assert Path(home.strip()).is_relative_to(scripts.parent)

    call(scripts / "cascade", "simulate", *SMALL, "out=there")
    assert json.loads(Path("there/summary.json").read_text()) == cascade.simulate(*SMALL).summary

    call(scripts / "cascade", "init", "my study")
    return scripts / "snakemake", "--cores", "2", "all", "--config", "hydra=experiment=smoke"


def test_from_git_it_simulates_and_plans_the_whole_pipeline():
    assert "track_overview" in call(*installed(from_git()), "--dry-run", cwd="my study")


def test_from_a_wheel_it_simulates_and_runs_the_pipeline():
    call(*installed(from_a_wheel()), cwd="my study")
    assert Path("my study/paper_figures/fig08_goodput.pdf").read_bytes().startswith(b"%PDF")
    assert 'id="fig08_goodput"' in Path("my study/results/default/report.html").read_text()
