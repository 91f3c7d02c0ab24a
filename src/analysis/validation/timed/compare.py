"""Simulate each recorded timed run, and score the simulator against it."""

from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from analysis.validation import compare
from analysis.validation.timed.pilot import HostCosts
from analysis.validation.timed.plan import read_plan
from cascade.files import read_json

LABEL = "real vLLM with modelled step times; no evidence about kernels"
# Replies have no text to compare.
LIMITS = {key: limit for key, limit in compare.LIMITS.items() if key != "differing_texts"} | {
    "tpot_error": 0.03
}
_DISTURBED_S = 0.02  # about one full step


def read_runs(folder: Path) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Do as `compare.read_runs` does, and divide every time by the slowdown."""
    plan, trace = read_plan(folder)
    design, slowdown = plan.design, plan.design.slowdown
    frames, summaries = [], {}
    for trial in design.trials():
        run = folder / "runs" / trial.name
        summary = summaries[trial.name] = read_json(run / "summary.json", dict[str, Any])
        config, system = plan.setting(trial)
        system = msgspec.convert(summary["host_costs"], HostCosts).added_to(system)
        frames.append(compare.read_sides(run, trial, config, system, trace, summary["step_time_ratio"]))
    requests = pd.concat(frames, ignore_index=True).drop(columns="text_digest")
    requests[requests.columns[requests.columns.str.endswith("_s")]] /= slowdown

    def by_run(key: str) -> dict[str, Any]:
        return {name: summary[key] for name, summary in summaries.items()}

    stalls_s, lags_s = (
        {name: time_s / slowdown for name, time_s in by_run(key).items()}
        for key in ("stall_max_s", "send_lag_max_s")
    )
    return requests, {
        "source": (
            f"Measured on {LABEL}. {plan.config.model.name}, with step times {plan.step_time.source}, "
            f"slowed {slowdown:g}×; {len(trace)} requests of {trace.label}, with shortened replies."
        ),
        "synthetic": trace.synthetic,
        "low_load": design.low_load,
        "high_load": design.high_load,
        "capacity_qps": slowdown * len(trace) * plan.capacity_speedup[1] / float(np.ptp(trace.arrival_s)),
        "step_time_heldout_error": plan.step_time.heldout_error,
        "step_time_ratio": by_run("step_time_ratio"),
        "server_counters": by_run("counters"),
        "slowdown": slowdown,
        "fleet": {
            key: value for key, value in msgspec.structs.asdict(design.fleet).items() if key != "envoy"
        },
        "host_costs": by_run("host_costs"),
        "stall_max_s": stalls_s,
        "send_lag_max_s": lags_s,
        "disturbed": [name for name in summaries if max(stalls_s[name], lags_s[name]) > _DISTURBED_S],
    }


def score(requests: pd.DataFrame, about: dict[str, Any]) -> dict[str, Any]:
    """Add to `compare.score` all four errors at each load, and of the fleets. They are held to the same limits."""
    scores, table = compare.score(requests, about, LIMITS), compare.tabulate(requests)
    errors, noise = (
        {name: compare.errors(table, side, name, name) for name in requests.experiment.unique()}
        for side in ("simulated", "repeat")
    )
    missed = [
        f"{name}.{key}" for name in errors for key, error in errors[name].items() if not error <= LIMITS[key]
    ]
    return scores | {
        "missed": scores["missed"] + missed,
        "errors_by_experiment": errors,
        "noise_by_experiment": noise,
    }
