"""Simulate each recorded run, and score the simulator against it."""

from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from msgspec.structs import replace

from analysis.pipeline.run_folder import where
from analysis.validation.design import BASELINE
from analysis.validation.trials import read_plan
from cascade.errors import InputError
from cascade.files import FORMAT_VERSION, read_json
from cascade.results.slo import class_slos
from cascade.sim.system import System
from cascade.simulation import simulate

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
        sides = {"repeat" if trial.repeat else "live": pd.read_parquet(run / "requests.parquet")}
        config, system = plan.setting(trial)
        if not np.array_equal(next(iter(sides.values())).arrival_s, trace.arrival_s / config.load.speedup):
            raise InputError(f"{run} was recorded under another plan; run `snakemake validate` to the end")
        if not trial.repeat:
            sides["simulated"] = simulate(config, system, trace).requests
            rescaled = _rescaled(system, summaries[trial.name]["step_time_ratio"])
            sides["rescaled"] = simulate(config, rescaled, trace, class_slos(config, system, trace)).requests
        labels = {"experiment": trial.experiment, "policy": trial.policy}
        frames += [frame.assign(**labels, side=side) for side, frame in sides.items()]
    data = f"{len(trace)} shortened requests of {trace.label}"
    return pd.concat(frames).rename_axis("request").reset_index(), {
        "source": f"{plan.config.model.name}, {plan.step_time.source}; {data}.",
        "synthetic": trace.synthetic,
        "low_load": plan.design.low_load,
        "high_load": plan.design.high_load,
        "capacity_qps": len(trace) * plan.capacity_speedup / float(np.ptp(trace.arrival_s)),
        "step_time_heldout_error": plan.step_time.heldout_error,
        "step_time_ratio": {name: summary["step_time_ratio"] for name, summary in summaries.items()},
        "server_counters": {name: summary["counters"] for name, summary in summaries.items()},
    }


def _rescaled(system: System, ratio: float) -> System:
    """Multiply every step time by `ratio`.

    The ratio comes from the live run, so this tells the machine's drift from the model's error, and scores nothing.
    """
    steps = system.step_time
    terms = {
        name: ratio * getattr(steps, name) for name in ("mixed_ms", "pair_ms", "kv_token_ms", "decode_ms")
    }
    return system._replace(
        step_time=replace(steps, base_ms=tuple(ratio * ms for ms in steps.base_ms), **terms)
    )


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


def score(requests: pd.DataFrame, about: dict[str, Any]) -> dict[str, Any]:
    """Return the simulator's errors, each the worst over policies. That of a latency is relative to the live one."""
    table = tabulate(requests)

    def by_policy(experiment: str, side: str, column: str = "violation_rate") -> "pd.Series[float]":
        rows = table.reset_index().set_index("policy")
        return rows[column][(rows.experiment == experiment) & (rows.side == side)]

    def errors(side: str) -> dict[str, float]:
        gaps = {k: by_policy("low", side, c) / by_policy("low", "live", c) - 1 for k, c in LATENCIES.items()}
        gaps["violation_rate_error"] = by_policy("high", side) - by_policy("high", "live")
        return {key: float(gap.abs().max()) for key, gap in gaps.items()}

    live, simulated, noise = by_policy("high", "live"), by_policy("high", "simulated"), errors("repeat")
    misranked = [
        [first, second]
        for first, second in combinations(live.index, 2)
        if abs(live[first] - live[second]) > noise["violation_rate_error"] + 1e-9
        and (live[first] - live[second]) * (simulated[first] - simulated[second]) <= 0
    ]
    measured = where(requests, side=["live", "repeat"])
    stock = where(measured, experiment="low", policy=BASELINE, side="live")
    others = measured.drop(index=stock.index)
    stock_texts = others.request.map(stock.set_index("request").text_digest)
    scores = {
        **errors("simulated"),
        "misranked_pairs": len(misranked),
        "cascade_violations_over_fcfs": (
            float(live["cascade"] / live[BASELINE]) if "cascade" in live and live[BASELINE] else None
        ),
        "failed_requests": int((measured.status != "completed").sum()),
        "differing_texts": int((others.text_digest != stock_texts).sum()),
    }
    return {
        "format_version": FORMAT_VERSION,
        **scores,
        "limits": LIMITS,
        "missed": [key for key, value in scores.items() if value is None or not value <= LIMITS[key]],
        "noise": noise,
        "rescaled": errors("rescaled"),
        "live_violation_rate": live.to_dict(),
        "simulated_violation_rate": simulated.to_dict(),
        "misranked": misranked,
        "compared_texts": len(others),
        **about,
        "runs": table.reset_index().to_dict("records"),
    }
