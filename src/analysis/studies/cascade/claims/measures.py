"""The measurements that take more than a line."""

import math
from functools import cache

import pandas as pd

from analysis.pipeline.run_folder import RunFolder, where
from analysis.studies.cascade.claims.evidence import Evidence, Policies, Values
from cascade.traces.mixes import LIGHT_SHARE
from cascade.traces.stats import TABLE_II

QWEN, LLAMA_405B = "qwen25_72b", "llama3_405b"
LLAMAS = ("llama3_70b", LLAMA_405B)
BASELINES = ("fcfs", "edf", "sjf")


def ratio(numerator: float, denominator: float) -> float:
    return numerator / denominator if denominator else math.nan


def violations_removed(e: Evidence) -> list[float]:
    return [1 - ratio(e.mixed("violations", "cascade").sum(), e.mixed("violations", "fcfs").sum())]


def points_removed(e: Evidence) -> list[float]:
    return [100 * (e.mixed("violation_rate", "fcfs") - e.mixed("violation_rate", "cascade")).mean()]


def long_prompt(e: Evidence, tier: str) -> pd.DataFrame:
    """Return Figure 4's row for the largest cached share in `tier`, with the time of a cold prompt as `cold_s`."""
    rows = where(e.run.characteristic("long_prompt"), model=QWEN)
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
    return float(where(e.run.characteristic("slos"), model=QWEN).paper_ttft_s.max())


@cache
def intrinsic_budgets_s(run: RunFolder, quantile: float) -> list[float]:
    """Return a quantile of the TTFT target less the idle TTFT, over the requests of all models."""
    if run.trace != "mixed":
        return []
    frames = [run.requests("paper", model, "fcfs", ["ttft_slo_s", "idle_ttft_s"]) for model in run.models]
    return [float(pd.concat(frame.ttft_slo_s - frame.idle_ttft_s for frame in frames).quantile(quantile))]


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
    rows = e.run.characteristic("slos")
    return rows.paper_ttft_s / rows.ttft_s * float(e.run.config["slo"]["ttft_scale"])


def cells_lost(e: Evidence) -> list[float]:
    best = e.matched("goodput_tok_s", BASELINES).groupby(["model", "trace"]).max()
    return [_share_behind(e.matched("goodput_tok_s", "cascade") / best)]


def cause_share(e: Evidence, causes: list[str], models: tuple[str, ...]) -> float:
    counts = e.grouped("violations_by_cause", BASELINES)
    counts = counts[counts.index.isin(models)]
    return ratio(counts[causes].sum().sum(), counts.sum().sum())


def memory_causes_lead(e: Evidence) -> list[float]:
    causes = ["restore", "preemption"]
    return [cause_share(e, causes, (QWEN,)) - cause_share(e, causes, LLAMAS)]


def blocking_removed(e: Evidence) -> list[float]:
    before, after = (
        e.grouped("violations_by_cause", policy)[["queueing", "preemption"]].sum().sum()
        for policy in ("fcfs", "cascade")
    )
    return [1 - ratio(after, before)] if len(e.mixed("requests", "cascade")) else []


def bin_violations(e: Evidence, policy: Policies, only: str | None = None) -> list[float]:
    bins = e.grouped("attainment_by_length", policy)
    return list(1 - (bins.filter([only]) if only else bins).to_numpy(float).ravel())


def classes_lost(e: Evidence) -> list[float]:
    best = e.grouped("attainment_by_class", BASELINES).groupby("model").max()
    ratios = e.grouped("attainment_by_class", "cascade") / best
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
    goodput = e.loaded("goodput_tok_s", (*BASELINES, "cascade"), 32)
    return [ratio(goodput.min(), goodput.max())]


def sjf_straddles_target(e: Evidence) -> list[float]:
    """Return the seconds by which SJF's median TTFT is under the target, and its p95 over it."""
    target_s = loosest_slo_s(e)
    return [*(target_s - e.loaded("ttft_p50_s", "sjf", 48)), *(e.loaded("ttft_p95_s", "sjf", 48) - target_s)]
