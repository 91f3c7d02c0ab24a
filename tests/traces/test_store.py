import os

import numpy as np
import pytest

from cascade.errors import InputError
from cascade.files import sha256
from cascade.traces import cache
from cascade.traces.stats import describe
from cascade.traces.store import load_trace, save_trace


@pytest.fixture
def trace(load, write):
    row = {"input_length": 1024, "output_length": 10, "hash_ids": [1, 2]}
    return load(path=write([row | {"timestamp": 0}, row | {"timestamp": 4000, "output_length": 110}]))


def test_describe(trace):
    assert describe(trace) == {
        "requests": 2,
        "qps": 0.5,
        **dict.fromkeys(["input_p50", "input_p95", "input_p99"], 1024),
        "output_p50": 60,
        "output_p95": 105,
        "output_p99": 109,
        "input_tokens": 2048,
        "output_tokens": 120,
        "span_s": 4,
        "ideal_hit": 0.5,
    }
    assert describe(trace.first_part(0.5))["qps"] == 0


def test_round_trip_gives_the_same_trace_and_bytes(trace, tmp_path, assert_same_requests):
    save_trace(trace, tmp_path / "first.npz")
    loaded = load_trace(tmp_path / "first.npz")
    save_trace(loaded, tmp_path / "second")
    assert_same_requests(loaded, trace)
    for field in ("name", "classes", "synthetic", "checksums", "notes"):
        assert getattr(loaded, field) == getattr(trace, field)
    assert (tmp_path / "first.npz").read_bytes() == (tmp_path / "second").read_bytes()


def test_other_files_are_refused(write, tmp_path):
    np.savez(tmp_path / "newer.npz", format_version=99)
    with pytest.raises(InputError, match="format version 99 is newer"):
        load_trace(tmp_path / "newer.npz")
    for path in (write("text"), tmp_path / "absent.npz"):
        with pytest.raises(InputError, match="not a readable saved trace"):
            load_trace(path)


def test_a_large_file_is_hashed_again_only_when_touched(write, monkeypatch):
    hashed = []
    monkeypatch.setattr(cache, "_LARGE_FILE_BYTES", 1)
    monkeypatch.setattr(cache, "sha256", lambda path: hashed.append(path) or sha256(path))
    path = write("one")
    assert cache.checksum(path) == cache.checksum(path) == sha256(path)
    assert len(hashed) == 1
    os.utime(write("two"), (1, 1))
    assert cache.checksum(path) == sha256(path)
