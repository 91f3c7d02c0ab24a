"""A real run of the pipeline that release fb898f6 laid out. Like tests/released, it is never edited to fit."""

import json
import subprocess
import sys
import tarfile
from pathlib import Path

import pandas as pd

ROOT = Path(__file__).parents[2]


def test_the_released_snakefile_runs_from_traces_to_the_report():
    with tarfile.open(ROOT / "tests/released/files/pipeline.tar.gz") as archive:
        archive.extractall(filter="data")
    Path("data/measurements").symlink_to(ROOT / "data/measurements")
    command = [sys.executable, "-m", "snakemake", "--cores=2", "all", "--config", "hydra=experiment=smoke"]
    first, again = (subprocess.run(command, capture_output=True, text=True, check=False) for _ in range(2))
    assert first.returncode == 0, first.stderr[-4000:]
    assert "Nothing to be done" in again.stdout + again.stderr

    goodput = pd.read_csv("paper_figures/fig08_goodput.csv")
    assert set(goodput.goodput_ratio[goodput.policy == "fcfs"]) == {1}
    assert len(json.loads(Path("paper_figures/claims.json").read_text())) >= 20
    assert 'id="fig08_goodput"' in Path("results/default/report.html").read_text()
    assert Path("results/mlflow.db").is_file()


def test_its_vidur_stage_gets_as_far_as_missing_vidur():
    command = [sys.executable, "-m", "cascade.cli.stages", "vidur", "vidur.json", "absent/python"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 2
    assert "absent/python" in done.stderr
