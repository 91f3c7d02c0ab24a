"""Profile a real server, plan from that, and replay against the plug-in with a throttled tier."""

import json
from pathlib import Path

import pandas as pd

from analysis.validation.design import Trial
from analysis.validation.trials import read_plan
from analysis.workflow.pipeline import Pipeline
from cascade.cli.main import main
from cascade.simulation import simulate
from profiling.profile import read_profile
from support.served import PYTHON

ENGINE = [f"server.python={PYTHON}", "engine.max_seqs=4", "duration_s=12"]
SLICE = ["validate.trace.requests=40", "validate.trace.input_scale=0.04"]


def test_from_a_profile_to_a_scored_run():
    folder = Path("results/default/validation")
    assert main(["profile", *ENGINE, f"out={folder}"]) == 0
    profile = read_profile(str(folder / "profile.json"))
    assert max(profile.chunk_tokens) == 64
    assert max(profile.decodes) > 1
    assert profile.provenance.model.layers == 30

    jobs = Pipeline({"hydra": " ".join([*SLICE, *(f"validate.profile.{key}" for key in ENGINE)])}).jobs
    trial = Trial("throttled", "cascade")
    run = folder / "runs" / trial.name
    jobs[f"{folder}/plan.json"].run()
    jobs[f"{run}/summary.json"].run()

    plan, trace = read_plan(folder)
    live, simulated = (
        pd.read_parquet(run / "requests.parquet"),
        simulate(*plan.setting(trial), trace).requests,
    )
    assert (live.status == "completed").all()
    assert live.output_tokens.tolist() == trace.output_tokens.tolist()
    assert live.cached_tokens.any()
    assert json.loads((run / "summary.json").read_text())["counters"]["cascade:invalid_requests"] == 0
    # Loose, since other work may share the machine: it catches wrong units, not small errors.
    assert 1 / 4 < live.e2e_s.max() / simulated.e2e_s.max() < 4
