"""Compares the simulator's FCFS with Vidur's, on one instance with ample memory and no shared prefixes."""

import os
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from analysis.validation.oracles.vidur_case import Case, Times
from cascade.config.schema import Config
from cascade.errors import InputError
from cascade.files import FORMAT_VERSION
from cascade.sim.system import System
from cascade.simulation import simulate
from cascade.traces.trace import Trace
from cascade.traces.tree import unshared_tree

MAX_TIME_ERROR_S = 1e-6
# The first leaves the instance idle at times, and the last fills its sequence slots and queues.
RATES_QPS = (2, 8, 32)
OVERRIDES = (
    *("policy=fcfs", "model=llama3_70b", "cluster.instances=1", "engine.max_seqs=32"),
    *("trace.requests=400", "trace.output_scale=0.5", "memory.hbm_tokens=100000000"),
)


def check(config: Config, system: System, trace: Trace, python: Path) -> dict[str, Any]:
    traces = [_unshared(trace, qps) for qps in RATES_QPS]
    rows = []
    for qps, each, times in zip(RATES_QPS, traces, _run_vidur(python, config, system, traces), strict=True):
        ours = simulate(config, system, each).requests
        error_s = np.abs(ours[["ttft_s", "e2e_s"]].to_numpy() + each.arrival_s[:, None] - times).max()
        rows.append(
            {"qps": qps, "ttft_p99_s": ours.ttft_s.quantile(0.99).item(), "max_error_s": error_s.item()}
        )
    return {
        "format_version": FORMAT_VERSION,
        "passed": all(row["max_error_s"] <= MAX_TIME_ERROR_S for row in rows),
        "requests": len(trace),
        "synthetic": trace.synthetic,
        "runs": rows,
    }


def _unshared(trace: Trace, qps: float) -> Trace:
    """Vidur has no prefix cache. It also starts a step between two arrivals that tie, so none do."""
    requests = np.arange(len(trace))
    return replace(
        trace,
        arrival_s=trace.arrival_s * len(trace) / qps / np.ptp(trace.arrival_s) + 1e-5 * requests,
        tree=unshared_tree(trace.input_tokens),
    )


def _run_vidur(python: Path, config: Config, system: System, traces: list[Trace]) -> list[Times]:
    if not python.exists():
        raise InputError(f"there is no {python}: run `make vidur-env`")
    cases = [
        Case(
            system.step_time,
            config.engine.token_budget,
            config.engine.slots,
            list(zip(t.arrival_s.tolist(), t.input_tokens.tolist(), t.output_tokens.tolist(), strict=True)),
        )
        for t in traces
    ]
    with tempfile.TemporaryDirectory() as folder:
        asked, answered = Path(folder, "cases.json"), Path(folder, "times.json")
        asked.write_bytes(msgspec.json.encode(cases))
        subprocess.run(
            [python.absolute(), "-m", "analysis.validation.oracles.vidur_driver", asked, answered],
            cwd=folder,
            env={**os.environ, "WANDB_MODE": "disabled", "HF_HUB_OFFLINE": "1"},
            stdout=subprocess.DEVNULL,
            check=True,
        )
        return msgspec.json.decode(answered.read_bytes(), type=list[Times])
