"""Files as earlier releases wrote them. Never change one: a new version gets a folder of its own."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from analysis.csvs import read_csv
from analysis.pipeline.sweeps import Capacities, Points
from analysis.validation.plan import Plan
from cascade.cli.compose import to_config
from cascade.config import TraceConfig
from cascade.errors import InputError
from cascade.files import FORMAT_VERSION, read_json
from cascade.serving.routing.fitted import Fitted
from cascade.serving.settings import Settings
from cascade.sim.step_time import StepTime
from cascade.traces.readers import read_trace
from cascade.traces.store import load_trace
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
    "scheduler.json": (lambda path: read_json(path, Settings).policy.overtake, True),
    "profile.json": (lambda path: read_json(path, Profile).settings()["engine.token_budget"], 64),
    "step_time.json": (lambda path: read_json(path, StepTime).step_s(100, 0, 0, 0), pytest.approx(0.02)),
    "estimator.json": (lambda path: read_json(path, EstimatorFit).estimator.token_budget, 512),
    "points.json": (lambda path: read_json(path, Points).by_trace["mixed"].instances, 1),
    "capacities.json": (lambda path: read_json(path, Capacities).rows[0]["policy"], "cascade"),
    "validation_plan.json": (lambda path: read_json(path, Plan).design.high_load, 1.3),
    "laar.json": (lambda path: read_json(path, Fitted).models["small"].success("en", 0), 0.5),
    "metrics.csv": (lambda path: read_csv(path)["attainment_by_class.chat"].tolist(), [1]),
}
FILES = sorted(SAMPLES.glob("v*/*"))


def write_newer(sample, path):
    newer = FORMAT_VERSION + 1
    if path.suffix == ".json":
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
    if path.suffix == ".json":
        return json.loads(path.read_text())["format_version"]
    if path.suffix == ".npz":
        with np.load(path) as arrays:
            return arrays["format_version"]
    if path.suffix == ".csv":
        return pd.read_csv(path).format_version.item()
    return int(pq.read_schema(path).metadata[b"format_version"])


def test_this_version_has_every_sample():
    assert {path.name for path in (SAMPLES / f"v{FORMAT_VERSION}").iterdir()} == set(READINGS)


@pytest.mark.parametrize("sample", FILES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_it_opens_and_a_newer_one_is_refused(sample):
    read, value = READINGS[sample.name]
    assert f"v{stated_version(sample)}" == sample.parent.name
    assert read(sample) == value
    write_newer(sample, Path(sample.name))
    with pytest.raises(InputError, match=f"{sample.name}: format version {FORMAT_VERSION + 1} is newer"):
        read(Path(sample.name))
