"""The pipeline that the released `cascade init` laid out. Never edit this to fit later code: see conftest.py.

These are dry runs. tests/manual/test_released_pipeline.py runs it.
"""

import re
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

MEASUREMENTS = Path(__file__).parents[2] / "data/measurements"
# Each stage that its rules name, with the number of paths that they pass.
STAGES = {
    **{"job": 1, "figures": 2, "extended_figures": 2, "beyond": 2, "validation": 3, "laar_figures": 2},
    **{"tables": 2, "claims": 2, "report": 2, "vidur": 2, "track": 1, "track_overview": 2},
}


@pytest.fixture(autouse=True)
def laid_out(users_folder):
    with tarfile.open("pipeline.tar.gz") as archive:
        archive.extractall(filter="data")
    Path("data/measurements").symlink_to(MEASUREMENTS)


def rules_text():
    return "".join(path.read_text() for path in [Path("Snakefile"), *Path("workflow/rules").iterdir()])


def planned_rules(*arguments):
    command = [sys.executable, "-m", "snakemake", "--dry-run", "--cores=2", *arguments]
    settings = ["--config", "run=mine", "hydra=experiment=smoke policy.path=examples/short_first.py"]
    done = subprocess.run([*command, *settings], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return set(re.findall(r"^(?:local)?rule (\w+):", done.stdout + done.stderr, re.MULTILINE))


def test_its_targets_plan_every_rule():
    for environment in ("vllm", "vllm-newest", "vidur"):
        Path(f".venv-{environment}").mkdir()
        Path(f".venv-{environment}/installed").touch()
    others = ["extended", "validate", "measure", "live_retries", "oracles", "fetch"]
    planned = planned_rules("all") | planned_rules(*others, "--profile=profiles/slurm")
    assert set(re.findall(r"^ *rule (\w+):", rules_text(), re.MULTILINE)) - planned == set()


def test_these_are_all_the_programs_that_it_runs(python_m, capsys):
    assert set(re.findall(r'STAGE(?:\}| \+ ") (\w+)', rules_text())) == set(STAGES)
    modules = set(re.findall(r" -m ([\w.]+)", rules_text()))
    assert modules == {"cascade", "cascade.cli.stages", "cascade.cli.vllm_oracle"}
    assert python_m("cascade.cli.vllm_oracle", "--help") == 0
    assert "--policy" in capsys.readouterr().out


# The stage `vidur` first fits a system, which takes long, so it is tried with the real run.
@pytest.mark.parametrize("stage", [stage for stage in STAGES if stage != "vidur"])
def test_a_stage_gets_as_far_as_missing_its_input(stage, python_m, capsys):
    ending = python_m("cascade.cli.stages", stage, *(f"absent/{index}" for index in range(STAGES[stage])))
    assert ending
    assert "absent" in f"{ending} {capsys.readouterr().err}"
