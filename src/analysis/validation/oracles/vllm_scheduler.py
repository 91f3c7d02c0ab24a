"""Compares the simulator with vLLM's real scheduler, which runs on a virtual clock in its own Python."""

import os
import subprocess
import tempfile
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from analysis.validation.oracles.vllm_cases import ROOMY, TIGHT, Comparison, comparisons
from cascade.config.schema import Config
from cascade.errors import InputError
from cascade.files import FORMAT_VERSION
from cascade.live.virtual_case import Batch, Case, Run, Runs, offline_environment
from cascade.results.metrics import against_slos, latencies
from cascade.sim.log import CHUNK

MAX_TIME_ERROR_S = 1e-9
MAX_PREEMPTION_ERROR = 0.05
MAX_VIOLATION_RATE_ERROR = 0.02


def check(configs: dict[str, Config], pythons: Sequence[Path], seed: int) -> dict[str, Any]:
    """A verdict for the vLLM in each of `pythons`. `configs` has a config for each policy, by name."""
    roomy, tight = (list(comparisons(configs, scenario, seed)) for scenario in (ROOMY, TIGHT))
    batches = [simulated_batches(each) for each in roomy]
    releases = {}
    for python in pythons:
        real = run_vllm(python, [each.case for each in (*roomy, *tight)])
        releases[real.vllm_version] = {
            "no_pressure": {
                each.name: compare_steps(each, steps, ran)
                for each, steps, ran in zip(roomy, batches, real.runs[: len(roomy)], strict=True)
            },
            "pressure": {
                each.name: compare_totals(each, ran)
                for each, ran in zip(tight, real.runs[len(roomy) :], strict=True)
            },
        }
    rows = [row for release in releases.values() for part in release.values() for row in part.values()]
    passed = all(row["passed"] for row in rows)
    return {"format_version": FORMAT_VERSION, "passed": passed, "seed": seed, "vllm": releases}


def run_vllm(python: Path, cases: list[Case]) -> Runs:
    if not python.exists():
        raise InputError(f"there is no {python}: run `make vllm-env vllm-newest-env`")
    with tempfile.TemporaryDirectory() as folder:
        asked, answered = Path(folder, "cases.json"), Path(folder, "runs.json")
        asked.write_bytes(msgspec.json.encode(cases))
        command = [str(python), "-m", "cascade.live.virtual_clock", str(asked), str(answered)]
        subprocess.run(command, env=os.environ | offline_environment(), check=True)
        return msgspec.json.decode(answered.read_bytes(), type=Runs)


def simulated_batches(comparison: Comparison) -> list[Batch]:
    """Each step's tokens by request, from the event log. A case must have no preemptions."""
    engine = comparison.simulate(logged=True)
    steps, _, events = engine.log()
    steps, chunks = steps[steps["decodes"] + steps["prefill_tokens"] > 0], events[events["kind"] == CHUNK]
    first_token_s, finish_s = engine.requests["first_token_s"], engine.requests["finish_s"]
    batches = []
    for start_s in steps["start_s"]:
        decoding = np.flatnonzero((first_token_s <= start_s) & (start_s < finish_s)).tolist()
        prefills = chunks[chunks["time_s"] == start_s][["request", "tokens"]].tolist()
        batches.append(dict.fromkeys(decoding, 1) | dict(prefills))
    return batches


def compare_steps(comparison: Comparison, batches: list[Batch], real: Run) -> dict[str, Any]:
    sim = comparison.simulate()
    pairs = enumerate(zip_longest(batches, real.batches))
    differing = [
        {"step": step, "simulated": ours, "vllm": theirs} for step, (ours, theirs) in pairs if ours != theirs
    ]
    times_s = [sim.requests["first_token_s"], sim.requests["finish_s"]]
    time_error_s = float(np.abs(np.subtract(times_s, [real.first_token_s, real.finish_s])).max())
    return {
        "passed": not differing and time_error_s <= MAX_TIME_ERROR_S,
        "steps": len(real.batches),
        "differing_steps": len(differing),
        "first_difference": differing[0] if differing else None,
        "time_error_s": time_error_s,
        "cached_share": float(sim.requests["cached_tokens"].sum() / comparison.trace.input_tokens.sum()),
        "demotions": int(sim.instances[0].demotions),
        "promotions": int(sim.instances[0].promotions),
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
