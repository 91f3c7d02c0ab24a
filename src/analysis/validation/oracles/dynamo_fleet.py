"""Compares the simulator with Dynamo replay, under its KV router and with separate prefill, on the same step times."""

import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cascade.config.schema import Config
from cascade.errors import InputError
from cascade.sim.step_time import StepTime
from cascade.sim.system import System
from cascade.simulation import simulate
from cascade.traces.trace import Trace
from cascade.traces.tree import BLOCK_TOKENS
from profiling.estimator_fit import unfitted

MAX_HIT_ERROR, MAX_TTFT_ERROR = 0.02, 0.1
ID_TOKENS = 512  # of the file that both read, in Mooncake's format
OVERRIDES = (
    *("policy=fcfs", "cluster.router=dynamo", "cluster.prefill_min_tokens=0", "cluster.kv_link_latency_ms=0"),
    *("engine.token_budget=8192", "engine.max_seqs=256", "memory.dram_gb=0", "memory.nvme_gb=0"),
)
_KV_BYTES_PER_TOKEN = 163_840
# Assumed. Dynamo adds a time for a step's prefills to one for its decodes, and this is that sum in our terms.
_STEP_MS, _TOKEN_MS = 10.0, 0.03
_STEP_TIME = StepTime(
    source="assumed",
    knots_tokens=(0, 1),
    base_ms=(_STEP_MS, _STEP_MS + _TOKEN_MS),
    mixed_ms=_STEP_MS,
    decode_ms=-_TOKEN_MS,
)


class Case(NamedTuple):
    instances: int
    prefill_instances: int
    hbm_tokens: int


CASES = (Case(8, 0, 10**6), Case(4, 0, 4 * 10**6), Case(4, 4, 10**6), Case(2, 3, 4 * 10**6))


def compare(config: Config, trace: Trace, case: Case, python: Path) -> dict[str, Any]:
    """`trace` is read from `config.trace.path`."""
    config = config.changed(
        {
            "cluster.instances": case.instances,
            "cluster.prefill_instances": case.prefill_instances,
        }
    )
    system = System(_STEP_TIME, unfitted(config), _KV_BYTES_PER_TOKEN, case.hbm_tokens, case.hbm_tokens)
    ours = simulate(config, system._replace(prefiller=system), trace).summary
    theirs = _run_dynamo(config, case, python)
    if (ours["completed"], ours["output_tokens"]) != (
        theirs["completed_requests"],
        theirs["total_output_tokens"],
    ):
        raise RuntimeError("the two simulators did different work")
    row = {
        **case._asdict(),
        "hit_ratio": ours["cached_share"],
        "dynamo_hit_ratio": theirs["first_admission_prefix_cache_reused_ratio"],
        "ttft_mean_s": ours["ttft_mean_s"],
        "dynamo_ttft_mean_s": theirs["mean_ttft_ms"] / 1e3,
    }
    hit_agrees = abs(row["hit_ratio"] - row["dynamo_hit_ratio"]) <= MAX_HIT_ERROR
    ttft_agrees = abs(row["ttft_mean_s"] / row["dynamo_ttft_mean_s"] - 1) <= MAX_TTFT_ERROR
    return row | {"passed": hit_agrees and ttft_agrees}


def _run_dynamo(config: Config, case: Case, python: Path) -> Any:
    if not python.exists():
        raise InputError(f"there is no {python}: run `make dynamo-env`")
    with tempfile.TemporaryDirectory() as folder:
        timing, asked, answered = (
            Path(folder, name) for name in ("timing.npz", "asked.json", "summary.json")
        )
        far = np.array([0.0, 1e9])
        np.savez(
            timing,
            prefill_isl=far,
            prefill_ttft_ms=_STEP_MS + _TOKEN_MS * far,
            decode_active_kv_tokens=far,
            decode_context_length=far,
            decode_itl=np.full((2, 2), _STEP_MS),
        )
        asked.write_text(json.dumps(_arguments(config, case, timing)))
        subprocess.run(
            [python.absolute(), Path(__file__).with_name("dynamo_driver.py"), asked, answered],
            env={**os.environ, "OTEL_SDK_DISABLED": "true", "HF_HUB_OFFLINE": "1", "DYN_LOG": "error"},
            check=True,
        )
        return json.loads(answered.read_text())


def _arguments(config: Config, case: Case, timing: Path) -> dict[str, Any]:
    engine = {
        "block_size": BLOCK_TOKENS,
        "num_gpu_blocks": case.hbm_tokens // BLOCK_TOKENS,
        "max_num_seqs": config.engine.max_seqs,
        "max_num_batched_tokens": config.engine.token_budget,
        "timing_model": {"type": "external", "provider": "dynamo_profile", "config": {"path": str(timing)}},
    }
    arguments = {
        "trace_files": config.trace.path,
        "trace_block_size": ID_TOKENS,
        "router_mode": "kv_router",
    }
    if not case.prefill_instances:
        return arguments | {"extra_engine_args": {"engine": engine}, "num_workers": case.instances}
    engine |= {
        "kv_transfer_bytes_per_token": _KV_BYTES_PER_TOKEN,
        "kv_transfer_bandwidth": config.cluster.kv_link_gb_s,
        "kv_transfer_timing_mode": "destination_missing",
    }
    return arguments | {
        "prefill_engine_args": {"engine": engine | {"worker_type": "prefill"}},
        "decode_engine_args": {"engine": engine | {"worker_type": "decode"}},
        "num_prefill_workers": case.prefill_instances,
        "num_decode_workers": case.instances,
    }
