"""Simulate each recorded run, and score the simulator against it."""

from collections.abc import Mapping
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from analysis.pipeline.run_folder import where
from analysis.validation.design import BASELINE, Trial
from analysis.validation.trials import read_plan, rescaled
from cascade.config.schema import Config
from cascade.errors import InputError
from cascade.files import FORMAT_VERSION, read_json
from cascade.results.slo import class_slos
from cascade.sim.system import System
from cascade.simulation import simulate
from cascade.traces.trace import Trace

LATENCIES = {"ttft_p50_error": "ttft_p50_s", "ttft_p90_error": "ttft_p90_s", "tpot_error": "tpot_mean_s"}
LIMITS = {
    "ttft_p50_error": 0.10,
    "ttft_p90_error": 0.10,
    "tpot_error": 0.05,
    "violation_rate_error": 0.05,
    "misranked_pairs": 0,
    "cascade_violations_over_fcfs": 0.5,
    "failed_requests": 0,
    "differing_texts": 0,
}
_KEYS = ["experiment", "policy", "side"]


def read_runs(folder: Path) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Simulate each recorded run. Return a row for each request of every run, and what the runs rest on.

    A row's `side` is live, repeat, simulated, or rescaled: simulated with step times that sum to the live run's.
    """
    plan, trace = read_plan(folder)
    frames, summaries = [], {}
    for trial in plan.design.trials():
        run = folder / "runs" / trial.name
        summaries[trial.name] = read_json(run / "summary.json", dict[str, Any])
        ratio = summaries[trial.name]["step_time_ratio"]
        frames.append(read_sides(run, trial, *plan.setting(trial), trace, ratio))
    data = f"{len(trace)} shortened requests of {trace.label}"
    return pd.concat(frames, ignore_index=True), {
        "source": f"{plan.config.model.name}, {plan.step_time.source}; {data}.",
        "synthetic": trace.synthetic,
        "low_load": plan.design.low_load,
        "high_load": plan.design.high_load,
        "capacity_qps": len(trace) * plan.capacity_speedup / float(np.ptp(trace.arrival_s)),
        "step_time_heldout_error": plan.step_time.heldout_error,
        "step_time_ratio": {name: summary["step_time_ratio"] for name, summary in summaries.items()},
        "server_counters": {name: summary["counters"] for name, summary in summaries.items()},
    }


def read_sides(
    run: Path, trial: Trial, config: Config, system: System, trace: Trace, step_time_ratio: float
) -> pd.DataFrame:
    """Return the requests of one recorded run, and those of its simulations unless it is a repeat."""
    live = pd.read_parquet(run / "requests.parquet")
    if not np.array_equal(live.arrival_s, trace.arrival_s / config.load.speedup):
        raise InputError(f"{run} was recorded under another plan; run its Snakemake target to the end")
    sides = {"repeat" if trial.repeat else "live": live}
    if not trial.repeat:
        sides["simulated"] = simulate(config, system, trace).requests
        # The ratio comes from the live run. So this tells drift from the model's error, and scores nothing.
        slos = class_slos(config, system, trace)
        sides["rescaled"] = simulate(config, rescaled(system, step_time_ratio), trace, slos).requests
    labels = {"experiment": trial.experiment, "policy": trial.policy}
    frames = [frame.assign(**labels, side=side) for side, frame in sides.items()]
    return pd.concat(frames).rename_axis("request").reset_index()


def tabulate(requests: pd.DataFrame) -> pd.DataFrame:
    """Summarize the requests of `read_runs` into a row for each run."""
    runs = requests.groupby(_KEYS, sort=False)
    return pd.DataFrame(
        {
            "ttft_p50_s": runs.ttft_s.quantile(0.5),
            "ttft_p90_s": runs.ttft_s.quantile(0.9),
            "tpot_mean_s": runs.tpot_s.mean(),
            "violation_rate": 1 - runs.met_slo.mean(),
            "cached_share": runs.cached_tokens.sum() / runs.input_tokens.sum(),
        }
    )


def errors(table: pd.DataFrame, side: str, low: str = "low", high: str = "high") -> dict[str, float]:
    """Return how far `side` is from the live runs, for the worst policy of a table from `tabulate`.

    Latencies are those of the experiment `low`, relative to the live ones. Violation rates are those of `high`.
    """
    gaps = {
        key: _by_policy(table, low, side, column) / _by_policy(table, low, "live", column) - 1
        for key, column in LATENCIES.items()
    }
    gaps["violation_rate_error"] = _by_policy(table, high, side) - _by_policy(table, high, "live")
    return {key: float(gap.abs().max()) for key, gap in gaps.items()}


def _by_policy(
    table: pd.DataFrame, experiment: str, side: str, column: str = "violation_rate"
) -> "pd.Series[float]":
    rows = table.reset_index().set_index("policy")
    return rows[column][(rows.experiment == experiment) & (rows.side == side)]


def _same_texts(measured: pd.DataFrame) -> "pd.Series[bool]":
    """Say of each reply whether it is that of the first stock run. Runs with no texts have none to compare."""
    if "text_digest" not in measured:
        return pd.Series(True, index=[])
    stock = where(measured, experiment="low", policy=BASELINE, side="live")
    others = measured.drop(index=stock.index)
    return others["text_digest"].eq(others.request.map(stock.set_index("request").text_digest))


def score(
    requests: pd.DataFrame, about: dict[str, Any], limits: Mapping[str, float] = LIMITS
) -> dict[str, Any]:
    """Return the simulator's errors, each the worst over policies. That of a latency is relative to the live one."""
    table = tabulate(requests)
    live, simulated = (_by_policy(table, "high", side) for side in ("live", "simulated"))
    noise = errors(table, "repeat")
    misranked = [
        [first, second]
        for first, second in combinations(live.index, 2)
        if abs(live[first] - live[second]) > noise["violation_rate_error"] + 1e-9
        and (live[first] - live[second]) * (simulated[first] - simulated[second]) <= 0
    ]
    measured = where(requests, side=["live", "repeat"])
    same_texts = _same_texts(measured)
    scores: dict[str, Any] = {
        **errors(table, "simulated"),
        "misranked_pairs": len(misranked),
        "cascade_violations_over_fcfs": (
            float(live["cascade"] / live[BASELINE]) if "cascade" in live and live[BASELINE] else None
        ),
        "failed_requests": int((measured.status != "completed").sum()),
        "differing_texts": int((~same_texts).sum()),
    }
    return {
        "format_version": FORMAT_VERSION,
        **scores,
        "limits": limits,
        "missed": [key for key, limit in limits.items() if scores[key] is None or not scores[key] <= limit],
        "noise": noise,
        "rescaled": errors(table, "rescaled"),
        "live_violation_rate": live.to_dict(),
        "simulated_violation_rate": simulated.to_dict(),
        "misranked": misranked,
        "compared_texts": len(same_texts),
        **about,
        "runs": table.reset_index().to_dict("records"),
    }
