"""Tests run in a scratch folder, with a cache of their own and no real traces unless they ask for them."""

import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

ROOT = Path(__file__).parent.parent
# Parallel workers inherit the environment, so the first process keeps the folder for them.
REAL_TRACES = os.environ.setdefault("CASCADE_TEST_TRACES", os.environ.get("CASCADE_TRACES", ""))
os.environ.pop("CASCADE_TRACES", None)
# Kept between runs, since compiling the engine takes a while. Its keys cover the source.
os.environ["CASCADE_CACHE"] = str(ROOT / ".test_cache")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """The whole pipeline is half of the slow tests' work, so it starts first and the rest runs beside it."""
    items.sort(key=lambda item: item.path.name != "test_end_to_end.py")


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def real_traces(monkeypatch):
    """The folder with the public Mooncake and Azure traces."""
    folder = ROOT / (REAL_TRACES or "data/traces")
    if not (folder / "conversation_trace.jsonl").exists():
        pytest.skip("needs the public traces: run `cascade fetch`, or set CASCADE_TRACES")
    monkeypatch.setenv("CASCADE_TRACES", str(folder))
    return folder
