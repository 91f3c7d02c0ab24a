import json
from pathlib import Path

import msgspec
import numpy as np
import pytest

from cascade.config.schema import TraceConfig
from cascade.traces.workloads import load_frame, load_workload


@pytest.fixture
def load():
    def load(name="mixed", seed=0, path=None, frame=None, needs_times=True, **keys):
        usual = {
            "name": name,
            "block_tokens": None,
            "heavy_recipe": "table",
            "fraction": 1.0,
            "sessions": True,
        }
        config = msgspec.convert(usual | {"path": path and str(path)} | keys, TraceConfig)
        if frame is None:
            return load_workload(config, seed, needs_times=needs_times)
        return load_frame(frame, config, seed, needs_times=needs_times)

    return load


@pytest.fixture
def write(tmp_path):
    """Write bytes, text, or a list of rows as JSONL."""

    def write(content, name="trace.txt") -> Path:
        if isinstance(content, list):
            content = "".join(json.dumps(row) + "\n" for row in content)
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def assert_same_requests():
    def arrays(trace):
        requests = (trace.arrival_s, trace.input_tokens, trace.output_tokens, trace.class_id)
        tree = (trace.tree.parent, trace.tree.blocks, trace.tree.leaf, trace.tree.reply_leaf)
        sessions = (
            trace.conversation,
            *(trace.turns or ()),
            trace.after_reply,
            trace.tenant_id,
            trace.tenants,
        )
        return (*requests, *tree, *sessions)

    def assert_same_requests(first, second):
        for ours, theirs in zip(arrays(first), arrays(second), strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)

    return assert_same_requests
