"""The measurements that take more than a line."""

import math
from functools import cache

import pandas as pd

from analysis.pipeline.run_folder import RunFolder, where
from analysis.studies.cascade.claims.evidence import Evidence, Policies, Runs, Values
from cascade.traces.mixes import LIGHT_SHARE
from cascade.traces.stats import TABLE_II

QWEN, LLAMA_405B = "qwen25_72b", "llama3_405b"
LLAMAS = ("llama3_70b", LLAMA_405B)
BASELINES = ("fcfs", "edf", "sjf")


def ratio(numerator: float, denominator: float) -> float:
    return numerator / denominator if denominator else math.nan


def mean_goodput_ratio(runs: Runs) -> list[float]:
    return [runs("goodput_ratio", "cascade").mean()]


def violations_removed(runs: Runs) -> list[float]:
    return [1 - ratio(runs("violation_rate", "cascade").mean(), runs("violation_rate", "fcfs").mean())]


def points_removed(runs: Runs) -> list[float]:
    return [100 * (runs("violation_rate", "fcfs").mean() - runs("violation_rate", "cascade").mean())]


@cache
def _of_qwen(run: RunFolder, characteristic: str) -> pd.DataFrame:
    return where(run.characteristic(characteristic), model=QWEN)


def long_prompt(e: Evidence, tier: str) -> pd.DataFrame:
    """Return Figure 4's row for the largest cached share in `tier`, with the time of a cold prompt as `cold_s`."""
    rows = _of_qwen(e.run, "long_prompt")
    hit = where(rows, tier=tier, cached_share=rows.cached_share.max())
    hit = where(hit, link_gb_s=e.nvme_gb_s) if tier == "NVMe" else hit
    return hit.assign(cold_s=rows.compute_s.max())


def compute_saved(e: Evidence) -> Values:
    hit = long_prompt(e, "HBM")
    return 1 - hit.compute_s / hit.cold_s


def past_slo_s(e: Evidence, tier: str) -> Values:
    hit = long_prompt(e, tier)
    return hit.compute_s + hit.transfer_s - loosest_slo_s(e)


def loosest_slo_s(e: Evidence) -> float:
    return float(_of_qwen(e.run, "slos").paper_ttft_s.max())


def intrinsic_budget_s(e: Evidence, quantile: float) -> list[float]:
    """Return a quantile of the TTFT target less the idle TTFT, over the requests of all models."""
    return [_budget_s(e.run, e.seed, quantile)] if len(e.mixed("requests", "fcfs")) else []


@cache
def _budget_s(run: RunFolder, seed: int, quantile: float) -> float:
    frames = [
        run.requests("paper", model, "fcfs", ["ttft_slo_s", "idle_ttft_s"], seed) for model in run.models
    ]
    return float(pd.concat(frame.ttft_slo_s - frame.idle_ttft_s for frame in frames).quantile(quantile))


def heavy_shares(_: Evidence) -> list[float]:
    """Return the share that each class has in its Heavy workload.

    By the recipe that gives Table II its counts, the other classes add a fixed share of their requests.
    """
    others = {name: row["requests"] for name, row in TABLE_II.items() if f"{name}_heavy" in TABLE_II}
    return [
        1 - LIGHT_SHARE * (sum(others.values()) - count) / TABLE_II[f"{name}_heavy"]["requests"]
        for name, count in others.items()
    ]


def slo_multiples(e: Evidence) -> Values:
    return _slo_multiples(e.run, e.seed)


@cache
def _slo_multiples(run: RunFolder, seed: int) -> Values:
    first = seed == run.seeds[0]
    rows = run.characteristic("slos") if first else where(run.characteristic("slos_by_seed"), seed=seed)
    return rows.paper_ttft_s / rows.ttft_s * float(run.config["slo"]["ttft_scale"])


def cells_lost(e: Evidence) -> list[float]:
    best = e.matched("goodput_tok_s", BASELINES).groupby(["model", "trace"]).max()
    return [_share_behind(e.matched("goodput_tok_s", "cascade") / best)]


def cause_share(e: Evidence, causes: list[str], models: tuple[str, ...]) -> float:
    counts = e.mixed.grouped("violations_by_largest_cause", BASELINES)
    counts = counts[counts.index.isin(models)]
    return ratio(counts.filter(causes).sum().sum(), counts.sum().sum())


def memory_causes_lead(e: Evidence) -> list[float]:
    causes = ["restore", "preemption"]
    return [cause_share(e, causes, (QWEN,)) - cause_share(e, causes, LLAMAS)]


def blocking_removed(e: Evidence) -> list[float]:
    before, after = (
        e.mixed.grouped("violations_by_largest_cause", policy).filter(["queueing", "preemption"]).sum().sum()
        for policy in ("fcfs", "cascade")
    )
    return [1 - ratio(after, before)] if len(e.mixed("requests", "cascade")) else []


def bin_violations(e: Evidence, policy: Policies, only: str | None = None) -> list[float]:
    bins = e.mixed.grouped("attainment_by_length", policy)
    return list(1 - (bins.filter([only]) if only else bins).to_numpy(float).ravel())


def classes_lost(e: Evidence) -> list[float]:
    best = e.mixed.grouped("attainment_by_class", BASELINES).groupby("model").max()
    ratios = e.mixed.grouped("attainment_by_class", "cascade") / best
    return [_share_behind(pd.Series(ratios.to_numpy(float).ravel()))]


def _share_behind(ratios: Values) -> float:
    """Return the share of ratios that are under 1. Less than 1% under is a tie."""
    return float((ratios.dropna() < 0.99).mean())


def gpus_saved(e: Evidence) -> list[float]:
    goodput, instances = (e.fewer(column, "cascade", model=QWEN) for column in ("goodput_ratio", "instances"))
    return [
        1 - instances[goodput >= 1].min() / instances.max() if (goodput >= 1).any() else 0 * instances.max()
    ]


def goodput_spread(e: Evidence) -> list[float]:
    goodput = e.load("goodput_tok_s", (*BASELINES, "cascade"), value=32)
    return [ratio(goodput.min(), goodput.max())]


def sjf_straddles_target(e: Evidence) -> list[float]:
    """Return the seconds by which SJF's median TTFT is under the target, and its p95 over it."""
    target_s = loosest_slo_s(e)
    median_s, p95_s = (e.load(column, "sjf", value=48) for column in ("ttft_p50_s", "ttft_p95_s"))
    return [*(target_s - median_s), *(p95_s - target_s)]
