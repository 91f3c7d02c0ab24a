"""Compares the simulator with vLLM's real scheduler, which runs on a virtual clock in its own Python."""

import os
import subprocess
import tempfile
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike, NDArray

from analysis.validation.oracles.vllm_cases import (
    PACED,
    ROOMY,
    SESSIONS,
    STATEFUL,
    STOCK,
    TIGHT,
    UNCACHED,
    UNSHARED,
    Comparison,
    comparisons,
    window_comparisons,
)
from cascade.config.schema import Config
from cascade.errors import InputError
from cascade.files import FORMAT_VERSION
from cascade.live.virtual_case import Batch, Case, Run, Runs, offline_environment
from cascade.results.metrics import against_slos, latencies
from cascade.sim import log
from cascade.sim.engine import Engine
from cascade.traces.tree import BLOCK_TOKENS

MAX_TIME_ERROR_S = 1e-9
MAX_PREEMPTION_ERROR = 0.05
MAX_VIOLATION_RATE_ERROR = 0.02
MAX_WINDOW_ERROR = 0.05


class Check(NamedTuple):
    part: str  # of the verdict
    comparison: Comparison
    compare: Callable[[Comparison, Run], dict[str, Any]]


def check(configs: dict[str, Config], pythons: Sequence[Path], seed: int) -> dict[str, Any]:
    """A verdict for the vLLM in each of `pythons`. `configs` has a config for each policy, by name."""
    checks = list(_checks({STOCK: configs["fcfs"], **configs}, seed))
    cases = [replace(each.comparison.case, record_batches=each.compare != compare_totals) for each in checks]
    releases: dict[str, dict[str, dict[str, Any]]] = {}
    for python in pythons:
        real = run_vllm(python, cases)
        parts = releases[real.vllm_version] = {}
        for (part, comparison, compare), ran in zip(checks, real.runs, strict=True):
            parts.setdefault(part, {})[comparison.name] = compare(comparison, ran)
    rows = [row for release in releases.values() for part in release.values() for row in part.values()]
    passed = all(row["passed"] for row in rows)
    return {"format_version": FORMAT_VERSION, "passed": passed, "seed": seed, "vllm": releases}


def _checks(configs: dict[str, Config], seed: int) -> Iterator[Check]:
    few = {name: config for name, config in configs.items() if name in (STOCK, "cascade")}
    stateful = {name: config for name, config in configs.items() if name in STATEFUL}
    plain = {name: config for name, config in configs.items() if name not in STATEFUL}
    ours = {name: config for name, config in configs.items() if name == "cascade_plus"}
    parts = {
        "no_pressure": (ROOMY, configs, compare_steps),
        "no_pressure_async": (ROOMY._replace(async_scheduling=True), configs, compare_steps),
        "pressure_uncached": (UNCACHED, few, compare_steps),
        "pressure_uncached_async": (UNCACHED._replace(async_scheduling=True), configs, compare_steps),
        "pressure_unshared_async": (UNSHARED._replace(async_scheduling=True), few | ours, compare_steps),
        "tpot_binds": (PACED, stateful, compare_steps),
        "tpot_binds_async": (PACED._replace(async_scheduling=True), stateful, compare_steps),
        "sessions": (SESSIONS, stateful, compare_steps),
        "sessions_async": (SESSIONS._replace(async_scheduling=True), stateful, compare_steps),
        "pressure": (TIGHT, plain, compare_totals),
        # It preempts so seldom that in TIGHT the two counts differ by about the limit from chance alone.
        "pressure_long": (TIGHT._replace(requests=5 * TIGHT.requests), ours, compare_totals),
    }
    for part, (scenario, policies, compare) in parts.items():
        yield from (Check(part, each, compare) for each in comparisons(policies, scenario, seed))
    for part, requests, compare in (
        ("window_alone", 1, compare_held_blocks),
        ("window_fit", 24, compare_fit),
    ):
        yield from (Check(part, each, compare) for each in window_comparisons(configs["fcfs"], requests))


def run_vllm(python: Path, cases: list[Case]) -> Runs:
    if not python.exists():
        raise InputError(f"there is no {python}: run `make vllm-env vllm-newest-env`")
    with tempfile.TemporaryDirectory() as folder:
        asked, answered = Path(folder, "cases.json"), Path(folder, "runs.json")
        asked.write_bytes(msgspec.json.encode(cases))
        command = [str(python), "-m", "cascade.live.virtual_clock", str(asked), str(answered)]
        subprocess.run(command, env=os.environ | offline_environment(), check=True)
        return msgspec.json.decode(answered.read_bytes(), type=Runs)


def simulated_batches(engine: Engine) -> list[Batch]:
    """Each step's tokens by request, from the event log."""
    steps, events = _steps(engine), engine.log().events
    batches: list[Batch] = [{} for _ in steps]
    decoding_from: dict[int, int] = {}  # the first step of each request's present spell of decoding
    resident = set()
    planned_s, start_s = steps["planned_s"].tolist(), steps["start_s"].tolist()
    for kind, r, time_s, tokens in events[["kind", "request", "time_s", "tokens"]].tolist():
        step = bisect_left(planned_s if kind == log.PREEMPTED else start_s, time_s)
        if kind == log.ADMITTED:
            resident.add(r)
        elif kind == log.CHUNK:
            batches[step][r] = tokens
        elif kind in (log.FIRST_TOKEN, log.DECODING) and r in resident:
            decoding_from[r] = step
        elif kind in (log.PREEMPTED, log.FINISHED):
            resident.discard(r)
            for batch in batches[decoding_from.pop(r, step) : step]:
                batch[r] = 1
    return batches


def _steps(engine: Engine) -> NDArray[Any]:
    steps = engine.log().steps
    busy: NDArray[Any] = steps[steps["decodes"] + steps["prefill_tokens"] > 0]
    return busy


def compare_steps(comparison: Comparison, real: Run) -> dict[str, Any]:
    sim = comparison.simulate(logged=True)
    batches = simulated_batches(sim)
    pairs = enumerate(zip_longest(batches, real.batches))
    differing = [
        {"step": step, "simulated": ours, "vllm": theirs} for step, (ours, theirs) in pairs if ours != theirs
    ]
    times_s = np.nan_to_num([sim.requests["first_token_s"], sim.requests["finish_s"]])
    time_error_s = float(np.abs(np.subtract(times_s, [real.first_token_s, real.finish_s])).max())
    return {
        "passed": not differing and time_error_s <= MAX_TIME_ERROR_S,
        "steps": len(real.batches),
        "differing_steps": len(differing),
        "first_difference": differing[0] if differing else None,
        "time_error_s": time_error_s,
        "cached_share": float(sim.requests["cached_tokens"].sum() / comparison.trace.input_tokens.sum()),
        "refusals": int(sim.requests["rejected"].sum()),
        "demotions": int(sim.instances[0].demotions),
        "promotions": int(sim.instances[0].promotions),
        "preemptions": int(sim.instances[0].preemptions),
    }


def compare_held_blocks(comparison: Comparison, real: Run) -> dict[str, Any]:
    """What a lone request holds at its peak and in each step after its prefill, in blocks of all layers."""
    steps, blocks = _steps(comparison.simulate(logged=True)), comparison.system.hbm_tokens // BLOCK_TOKENS
    ours, theirs = (np.multiply(usage, blocks).round(6) for usage in (steps["hbm_held"], real.kv_cache_usage))
    # With async scheduling, vLLM keeps the last chunk's window for the first of them.
    decode_error = float(np.abs(ours - theirs)[steps["decodes"] > 0][1:].max())
    return {
        "passed": bool(abs(ours.max() / theirs.max() - 1) <= MAX_WINDOW_ERROR and decode_error <= 1),
        "peak_blocks": {"simulated": float(ours.max()), "vllm": float(theirs.max())},
        "last_blocks": {"simulated": float(ours[-1]), "vllm": float(theirs[-1])},
        "decode_error_blocks": round(decode_error, 6),
    }


def compare_fit(comparison: Comparison, real: Run) -> dict[str, Any]:
    """How many requests fit at once, and when the last one ends."""
    sim = comparison.simulate(logged=True)
    ours, theirs = (max(map(len, batches)) for batches in (simulated_batches(sim), real.batches))
    end_error = abs(float(sim.requests["finish_s"].max()) / max(real.finish_s) - 1)
    return {
        "passed": ours == theirs and end_error <= MAX_WINDOW_ERROR,
        "most_requests": {"simulated": ours, "vllm": theirs},
        "end_error": end_error,
    }


def compare_totals(comparison: Comparison, real: Run) -> dict[str, Any]:
    sim = comparison.simulate()
    preemptions = int(sim.instances[0].preemptions)
    real_preemptions = real.preemptions + real.recalls
    preemption_error = abs(preemptions - real_preemptions) / max(real_preemptions, 1)
    ours = _violation_rate(comparison, sim.requests["first_token_s"], sim.requests["finish_s"])
    theirs = _violation_rate(comparison, real.first_token_s, real.finish_s)
    return {
        "passed": real.preemptions > 0
        and preemption_error <= MAX_PREEMPTION_ERROR
        and abs(ours - theirs) <= MAX_VIOLATION_RATE_ERROR,
        "preemptions": {"simulated": preemptions, "vllm": real_preemptions, "of_which_recalls": real.recalls},
        "preemption_error": preemption_error,
        "violation_rate": {"simulated": ours, "vllm": theirs},
        "violation_rate_error": abs(ours - theirs),
    }


def _violation_rate(comparison: Comparison, first_token_s: ArrayLike, finish_s: ArrayLike) -> float:
    trace = comparison.trace
    times = latencies(trace.arrival_s, first_token_s, finish_s, trace.output_tokens)
    return float(np.mean(~against_slos(times, *comparison.slos_s())["met_slo"]))
