"""The real DAG on a small config."""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest

from analysis.pipeline.outputs import FIGURES, TABLES
from analysis.pipeline.tracking import log
from analysis.pipeline.tracking.database import EXPERIMENT, tracking_uri

ROOT = Path(__file__).parents[3]


def snakemake(*arguments):
    command = [
        sys.executable,
        "-m",
        "snakemake",
        "--snakefile",
        ROOT / "Snakefile",
        "--cores",
        "2",
        *arguments,
    ]
    config = ["--config", "run=smoke", "hydra=experiment=smoke"]
    done = subprocess.run([*command, *config], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout + done.stderr


def tracked_runs():
    from mlflow import MlflowClient

    client = MlflowClient(tracking_uri(Path("results")))
    return client.search_runs([client.get_experiment_by_name(EXPERIMENT).experiment_id])


@pytest.mark.slow
def test_the_pipeline_runs_once_from_traces_to_mlflow():
    Path("conf/experiments").mkdir(parents=True)
    Path("conf/experiments/mine.yaml").write_text("grid: {load.speedup: [1, 2]}")
    snakemake("all")
    figures = Path("results/smoke/figures")
    assert not Path("paper_figures").exists()
    for name in FIGURES:
        assert (figures / f"{name}.pdf").read_bytes().startswith(b"%PDF")
    for name in (*FIGURES, *TABLES):
        assert pd.read_csv(figures / f"{name}.csv").source.str.contains("synthetic").all(), name

    rows = pd.read_csv(figures / "fig08_goodput.csv").set_index(["policy", "point", "trace"]).sort_index()
    assert (rows.loc["fcfs"].goodput_ratio == 1).all()
    assert rows.loc["fcfs", "matched"].violation_rate.between(0.55, 0.65).all()

    claims = json.loads((figures / "claims.json").read_text())
    assert len(claims) >= 20
    assert list(claims[0])[:8] == [
        "id",
        "claim",
        "paper",
        "ours",
        "verdict",
        "operating_point",
        "source",
        "format_version",
    ]
    assert abs(claims[0]["ours"] - rows.goodput_ratio["cascade", "paper", "mixed"]) < 1e-4
    page = Path("results/smoke/report.html").read_text()
    assert page.index('id="goodput_max"') < page.index('id="fig08_goodput"') < page.index('id="provenance"')
    assert page.index('id="goodput_max"') < page.index('id="experiment-mine"') < page.index('id="provenance"')
    markup = page[: page.index("<pre>")] + page[page.index("</pre>") :]  # the config is text, and has a URL
    assert "http" not in markup.replace(page[page.index("<figure") : page.rindex("</figure>")], "")

    metrics, capacities = (pd.read_csv(f"results/smoke/{name}.csv") for name in ("metrics", "capacity"))
    matched = metrics.query("experiment == 'main' and point == 'matched' and policy == 'fcfs'")
    assert matched.violation_rate.between(0.55, 0.65).all()
    assert matched.speedup.nunique() == len(matched) == 4
    runs = tracked_runs()
    # A simulation that two experiments share is found by the tag of either.
    assert Counter(run.data.tags["experiment"] for run in runs) == Counter(
        [*metrics.experiment, *capacities.experiment, "overview"]
    )
    assert metrics.folder.nunique() < len(metrics)
    logged = {run.info.run_name: run.data for run in runs}
    sjf = logged["sjf qwen25_72b mixed matched (main, seed 1)"]
    by_policy = metrics.query(
        "experiment == 'main' and point == 'matched' and trace == 'mixed' and seed == 1"
    )
    goodput = by_policy.set_index("policy").goodput_tok_s
    assert sjf.params["policy.order"] == "length"
    assert sjf.metrics["goodput_ratio"] == pytest.approx(goodput["sjf"] / goodput["fcfs"])
    overall = capacities.query("rule == 'overall'").set_index("policy")
    assert (overall.violation_rate <= 0.1).all()
    found = logged["sjf qwen25_72b mixed paper overall (capacity, seed 0)"].metrics
    assert found["capacity_ratio"] == pytest.approx(overall.qps["sjf"] / overall.qps["fcfs"])
    assert logged["overview of smoke"].metrics["capacity_qps.overall.qwen25_72b.sjf"] == overall.qps["sjf"]

    assert "Nothing to be done" in snakemake("all")
    # Logging again, the whole run or one experiment, adds no run of a simulation.
    tracked = json.loads(Path("results/smoke/tracked_simulations.json").read_text())["run_ids"]
    log.log_simulations(Path("results/smoke"))
    log.log_experiment(Path("results/smoke/experiments/mine"))
    for folder, added in (("", set()), ("experiments/mine", {"overview of mine in smoke"})):
        again = json.loads(Path("results/smoke", folder, "tracked_simulations.json").read_text())["run_ids"]
        assert {name for name, _ in again.items() - tracked.items()} == added


def test_released_targets_are_still_rules():
    targets = ["figures", "tables", "claims", "laar_figures", "extended_figures", "extended_beyond"]
    planned = snakemake("--dry-run", *targets)
    assert all(f"rule {target}:" in planned for target in targets)
