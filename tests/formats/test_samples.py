"""Files as earlier releases wrote them. Never change one: a new version gets a folder of its own."""

import gzip
import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import yaml

from analysis.pipeline.jobs.sweeps import Capacities, Points
from analysis.pipeline.run_folder import read_config
from analysis.pipeline.tracking.database import EXPERIMENT
from analysis.pipeline.tracking.log import _sole_client
from analysis.report.captions import read_captions
from analysis.studies.laar.live import LiveRun
from analysis.validation.trials import TrialPlan
from cascade.config.schema import TraceConfig
from cascade.errors import InputError
from cascade.explain.story import Story
from cascade.files import FORMAT_VERSION, read_json
from cascade.resolve import to_config
from cascade.results.csvs import read_csv
from cascade.router.fitted import Fitted
from cascade.serving.settings import PluginSettings
from cascade.sim.step_time import StepTime
from cascade.traces.readers import read_trace
from cascade.traces.store import load_trace
from profiling.accuracy.outcomes import Manifest, read_measurement
from profiling.estimator_fit import EstimatorFit
from profiling.profile import Profile

SAMPLES = Path(__file__).parent
Object = dict[str, Any]


def as_trace(path):
    return read_trace("sample", {"default": path}, TraceConfig("", None, None, "table", 1.0))


# How the product opens each file, down to one value, and that value.
READINGS = {
    "summary.json": (lambda path: read_json(path, Object)["input_tokens"], 7600),
    "manifest.json": (lambda path: to_config(read_json(path, Object)["config"]).hardware.base_ms, 10),
    "requests.parquet": (lambda path: as_trace(path).input_tokens.tolist(), [900, 6000, 700]),
    "trace.npz": (lambda path: load_trace(path).tree.blocks.tolist(), [32, 24, 343, 43]),
    "scheduler.json": (lambda path: read_json(path, PluginSettings).policy.overtake, True),
    "profile.json": (lambda path: read_json(path, Profile).settings()["engine.token_budget"], 64),
    "step_time.json": (lambda path: read_json(path, StepTime).step_s(100, 0, 0, 0), pytest.approx(0.02)),
    "estimator.json": (lambda path: read_json(path, EstimatorFit).estimator.token_budget, 512),
    "points.json": (lambda path: read_json(path, Points).by_trace["mixed"].instances, 1),
    "capacities.json": (lambda path: read_json(path, Capacities).rows[0]["policy"], "cascade"),
    "validation_plan.json": (lambda path: read_json(path, TrialPlan).design.high_load, 1.3),
    "laar.json": (lambda path: read_json(path, Fitted).models["small"].success("en", 0), 0.5),
    "metrics.csv": (lambda path: read_csv(path)["attainment_by_class.chat"].tolist(), [1]),
    "config.yaml": (lambda path: to_config(read_config(path)).trace.fraction, 0.01),
    "captions.json": (
        lambda path: read_captions(path)["laar_fig1_accuracy"].title,
        "Accuracy of one attempt",
    ),
    "tracked_overview.json": (lambda path: list(read_json(path, Object)["run_ids"]), ["overview of smoke"]),
    "validation.json": (lambda path: read_json(path, Object)["compared_texts"], 2200),
    "plan.json": (lambda path: read_json(path, Object)["min_instances"], 1),
    "request.json": (lambda path: read_json(path, Story).to_first_token[0].time_s, pytest.approx(0.11)),
    "timeline.json": (lambda path: read_json(path, Object)["traceEvents"][0]["name"], "process_name"),
    "ttca_summary.json": (lambda path: read_json(path, Object)["mean_ttca_s"], pytest.approx(1.8)),
    "laar_summary.json": (lambda path: read_json(path, Object)["live_check"]["requests"], 20),
    "lookups_manifest.json": (lambda path: read_json(path, Manifest).workload.queries, 8),
    "live_run.json": (lambda path: len(read_json(path, LiveRun).queries), 20),
}
TESTED_APART = {"claims.json", "outcomes.csv", "mlflow.db.gz"}
VERSIONS = sorted(SAMPLES.glob("v*"))
FILES = [path for folder in VERSIONS for path in sorted(folder.iterdir()) if path.name not in TESTED_APART]


def write_newer(sample, path):
    newer = FORMAT_VERSION + 1
    if path.name == "captions.json":
        path.write_text(json.dumps({"figure": {"title": "", "caption": "", "format_version": newer}}))
    elif path.suffix in (".json", ".yaml"):
        path.write_text(json.dumps({"format_version": newer, "unheard_of": 1}))
    elif path.suffix == ".npz":
        np.savez(path, format_version=newer)
    elif path.suffix == ".csv":
        read_csv(sample).assign(format_version=newer).to_csv(path)
    else:
        table = pq.read_table(sample)
        metadata = table.schema.metadata | {b"format_version": str(newer)}
        pq.write_table(table.replace_schema_metadata(metadata), path)


def stated_version(path):
    if path.name == "captions.json":
        return json.loads(path.read_text()).popitem()[1]["format_version"]
    if path.suffix in (".json", ".yaml"):
        return yaml.safe_load(path.read_text())["format_version"]
    if path.suffix == ".npz":
        with np.load(path) as arrays:
            return arrays["format_version"]
    if path.suffix == ".csv":
        return pd.read_csv(path).format_version.item()
    return int(pq.read_schema(path).metadata[b"format_version"])


def test_this_version_has_every_sample():
    assert {path.name for path in (SAMPLES / f"v{FORMAT_VERSION}").iterdir()} == set(READINGS) | TESTED_APART


@pytest.mark.parametrize("sample", FILES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_it_opens_and_a_newer_one_is_refused(sample):
    read, value = READINGS[sample.name]
    assert f"v{stated_version(sample)}" == sample.parent.name
    assert read(sample) == value
    write_newer(sample, Path(sample.name))
    with pytest.raises(InputError, match=f"{sample.name}: format version {FORMAT_VERSION + 1} is newer"):
        read(Path(sample.name))


def test_captions_and_a_config_that_state_no_version_are_of_the_first():
    Path("captions.json").write_text('{"seeds": {"title": "Seeds", "caption": ""}}')
    Path("config.yaml").write_text("seed: 3")
    assert read_captions(Path("captions.json"))["seeds"].title == "Seeds"
    assert read_config(Path("config.yaml")) == {"seed": 3}


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda path: path.name)
class TestApart:
    def test_each_claim_states_the_version(self, folder):
        claims = json.loads((folder / "claims.json").read_text())
        assert {f"v{claim['format_version']}" for claim in claims} == {folder.name}

    def test_outcomes_open_beside_their_manifest_and_score_as_they_did(self, folder):
        shutil.copy(folder / "outcomes.csv", "outcomes.csv")
        shutil.copy(folder / "lookups_manifest.json", "manifest.json")
        outcomes = read_measurement(Path()).outcomes
        assert [query.is_correct(outcome.answer) for query, outcome in outcomes.items()] == [True, True]

    def test_mlflow_runs_open_and_their_artifacts_follow_the_folder(self, folder, tmp_path):
        Path("mlflow.db").write_bytes(gzip.decompress((folder / "mlflow.db.gz").read_bytes()))
        with _sole_client(tmp_path) as client:
            experiment = client.get_experiment_by_name(EXPERIMENT).experiment_id
            (old,), new = client.search_runs([experiment]), client.create_run(experiment)
        assert (old.info.run_name, old.data.metrics["requests"]) == ("fcfs qwen25_72b coder matched", 246)
        for run in (old, new):
            assert run.info.artifact_uri == f"{tmp_path.as_uri()}/_artifacts/{run.info.run_id}/artifacts"
