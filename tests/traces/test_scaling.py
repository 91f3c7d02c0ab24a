"""Cutting a trace down for a slow engine."""

import json
from itertools import combinations

import numpy as np
import pytest

from cascade.live.prompts import Prompts
from cascade.resolve import resolve, to_config
from cascade.traces.block_ids import ids_from_tree
from cascade.traces.workloads import load_workload


def load(*overrides):
    return load_workload(
        to_config(resolve("config", ["trace=coder", "trace.requests=60", *overrides])).trace, 0
    )


def shared(first, second):
    return next(
        (i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b),
        min(len(first), len(second)),
    )


def shared_blocks(trace):
    ids = list(ids_from_tree(trace.tree, trace.input_tokens.tolist()))
    return np.array([shared(a, b) for a, b in combinations(ids, 2)])


@pytest.mark.parametrize("scale", [0.3, 0.05, 1e-6])
def test_scaling_keeps_the_arrivals_and_each_pair_s_share_of_prefix(scale):
    whole, short = load(), load(f"trace.input_scale={scale}", f"trace.output_scale={scale}")
    assert len(short) == 60
    assert np.array_equal(short.arrival_s, whole.arrival_s)
    assert np.abs(short.input_tokens - scale * whole.input_tokens).max() < 16
    assert np.abs(short.output_tokens - scale * whole.output_tokens).max() <= 1
    assert min(short.input_tokens.min(), short.output_tokens.min()) >= 1
    assert shared_blocks(whole).any()
    assert np.array_equal(shared_blocks(short), (shared_blocks(whole) * scale).astype(int))


def prompts(trace, seed):
    return [json.loads(bytes(text)) for text in map(Prompts(trace, seed).build, range(len(trace)))]


def test_prompts_share_the_blocks_that_the_trace_shares_and_no_others():
    trace = load("trace.input_scale=0.1")
    built = prompts(trace, seed=0)
    assert list(map(len, built)) == trace.input_tokens.tolist()
    assert [shared(a, b) // 16 for a, b in combinations(built, 2)] == shared_blocks(trace).tolist()
    assert built == prompts(trace, seed=0) != prompts(trace, seed=1)
