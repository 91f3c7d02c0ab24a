"""The LAAR paper's experiment, and ours under load. Each gives a table of its figure."""

import math
from collections.abc import Sequence
from itertools import groupby, product
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import binomtest

from analysis.studies.laar.design import Retries
from analysis.studies.laar.fleet import Fleet
from analysis.studies.laar.joint import JOINT, JOINT_FRESH
from analysis.studies.laar.metrics import CONFIDENCE, by_attempt, by_request, interval
from analysis.studies.laar.replay import Rules, replay
from analysis.studies.laar.results import CELL
from cascade.config.schema import PolicyConfig
from cascade.policy.laar import RANKS
from profiling.accuracy.lookups import Query

FCFS = PolicyConfig(name="fcfs")


def single_shot(fleet: Fleet) -> pd.DataFrame:
    """Return the measured accuracy and latency of one attempt, by model, length and language, over both splits."""
    rows = []
    for model in fleet.models:
        outcomes = sorted(model.measurement.outcomes.values(), key=_cell)
        for cell, group in groupby(outcomes, _cell):
            members = list(group)
            test = binomtest(sum(each.correct for each in members), len(members))
            low, high = test.proportion_ci(CONFIDENCE, "wilson")
            timed_s = pd.Series([each.latency_s for each in members if each.timed], dtype=float)
            rows.append(
                {"model": model.name, **dict(zip(CELL, cell, strict=True)), "queries": len(members)}
                | {"accuracy": test.statistic, "accuracy_low": low, "accuracy_high": high}
                | {"timed_queries": len(timed_s), "mean_latency_s": timed_s.mean()}
            )
    return pd.DataFrame(rows)


def closed_loop(fleet: Fleet, design: Retries) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Replay each length and language alone, under each router, as the paper does.

    Return the mean TTCA and the success rate by attempt, and each router's scores beside LAAR's.
    """
    rng = np.random.default_rng(design.seed)
    curves, scores = [], []
    for cell, group in groupby(sorted(fleet.held_out(), key=_cell), _cell):
        labels: dict[str, Any] = dict(zip(CELL, cell, strict=True))
        queries, runs, ties = _shuffled(list(group), design.requests, rng), {}, {}
        for router in RANKS:
            rules = Rules(router, FCFS, design.max_attempts, design.alpha, design.seed)
            attempts = replay(fleet, rules, queries, [0.0] * design.in_flight)
            curves.append(by_attempt(attempts).assign(**labels, router=router))
            runs[router] = _by_query(fleet, queries, by_request(attempts))
            ties[router] = _ties(attempts, len(fleet.models))
        for router, run in runs.items():
            gain = _gain(runs["laar"], run, design)
            scores.append(labels | {"router": router} | _score(run) | gain | ties[router])
    curve = pd.concat(curves, ignore_index=True)
    return curve[[*CELL, "router", "attempt", "mean_ttca_s", "success_rate"]], pd.DataFrame(scores)


def open_loop(fleet: Fleet, design: Retries, policies: Sequence[PolicyConfig]) -> pd.DataFrame:
    """Replay Poisson arrivals of all queries mixed, and return a row for each policy, load and router.

    Every run has the same sequences of arrivals, scaled to its load. `gain` is over LAAR's run.
    """
    rng, setting = np.random.default_rng(design.seed), design.open_loop
    sequences = []
    for _ in range(setting.sequences):
        queries = _shuffled(fleet.held_out(), setting.requests, rng)
        sequences.append((queries, rng.exponential(size=len(queries)).cumsum()))
    asked = [query for queries, _ in sequences for query in queries]
    timed_s = [each.latency_s for model in fleet.models for each in model.measurement.of("fit") if each.timed]
    slo_s = setting.slo_scale * float(np.percentile(timed_s, 90))
    base = Rules("laar", FCFS, design.max_attempts, design.alpha, design.seed, slo_s)
    capacity_qps = _capacity_qps(fleet, base, asked)
    rows = []
    for policy, load in product(policies, setting.loads):
        qps, runs, means_s = load * capacity_qps, {}, {}
        for router in (*RANKS, JOINT, *([JOINT_FRESH] if policy.order in ("deadline", "budget") else [])):
            rules = base._replace(router=router, policy=policy)
            parts = [
                by_request(replay(fleet, rules, queries, (unit_arrivals_s / qps).tolist()))
                for queries, unit_arrivals_s in sequences
            ]
            requests = pd.concat(parts, ignore_index=True)
            runs[router] = run = _by_query(fleet, asked, requests)
            means_s[router] = np.array([part.ttca_s.mean() for part in parts])
            gains = 1 - means_s[router] / means_s["laar"]
            rows.append(
                {"policy": policy.name, "load": load, "qps": qps, "router": router, "slo_s": slo_s}
                | {"correct_in_slo": (requests.correct & (requests.ttca_s <= slo_s)).mean()}
                | {"ttca_p99_s": requests.ttca_s.quantile(0.99)}
                | _score(run)
                | _gain(run, runs["laar"], design)
                | {"least_sequence_gain": gains.min(), "most_sequence_gain": gains.max()}
            )
    return pd.DataFrame(rows)


def _capacity_qps(fleet: Fleet, rules: Rules, queries: list[Query]) -> float:
    """The requests that end in a second, when there are as many in flight as the instances have slots."""
    slots = sum(model.config.engine.slots for model in fleet.models)
    requests = by_request(replay(fleet, rules, queries, [0.0] * slots))
    # A client's requests follow each other without a gap, so Little's law gives the rate.
    return float(min(slots, len(queries)) / requests.ttca_s.mean())


def _cell(query: Query) -> tuple[int, str]:
    return query.length_tokens, query.language


def _shuffled(queries: list[Query], requests: int, rng: np.random.Generator) -> list[Query]:
    """Return at least `requests` queries, in whole shuffled passes so that every query weighs the same."""
    passes = math.ceil(requests / len(queries))
    return [queries[index] for _ in range(passes) for index in rng.permutation(len(queries))]


def _by_query(fleet: Fleet, queries: list[Query], requests: pd.DataFrame) -> pd.DataFrame:
    """Average each query's passes. They share its answers, so intervals must resample whole queries."""
    numbers = {query: number for number, query in enumerate(dict.fromkeys(queries))}
    means = requests.groupby(np.array([numbers[query] for query in queries])).mean()
    return means.assign(solvable=[fleet.can_solve(query) for query in numbers])


def _ties(attempts: pd.DataFrame, models: int) -> dict[str, int]:
    return {
        "choices": len(attempts),
        "ties_of_all": int((attempts.tied == models).sum()),
        "ties_of_two_or_more": int((attempts.tied > 1).sum()),
    }


def _score(run: pd.DataFrame) -> dict[str, float]:
    return {
        "queries": len(run),
        "solvable_share": run.solvable.mean(),
        "success_rate": run.correct.mean(),
        "mean_attempts": run.attempts.mean(),
        "mean_ttca_s": run.ttca_s.mean(),
        "solvable_ttca_s": run.ttca_s[run.solvable].mean(),
    }


def _gain(run: pd.DataFrame, baseline: pd.DataFrame, design: Retries) -> dict[str, float]:
    """The share of the baseline's mean TTCA that `run` saves, on all queries and on the solvable ones."""

    def saved(ours_s: NDArray[np.float64], theirs_s: NDArray[np.float64], axis: int) -> Any:
        return 1 - ours_s.mean(axis) / theirs_s.mean(axis)

    gains: dict[str, float] = {}
    for name, kept in (("gain", run.index), ("solvable_gain", run.index[run.solvable])):
        ours_s, theirs_s = run.ttca_s[kept], baseline.ttca_s[kept]
        low, high = interval(ours_s, theirs_s, statistic=saved, resamples=design.resamples, seed=design.seed)
        gains |= {name: 1 - ours_s.mean() / theirs_s.mean(), f"{name}_low": low, f"{name}_high": high}
    return gains
