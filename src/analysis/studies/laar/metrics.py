"""TTCA: the sum of a request's latencies up to its first correct answer, or else up to its last attempt."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.stats import bootstrap

from cascade.files import FORMAT_VERSION

CONFIDENCE = 0.95
_BATCH_VALUES = 10**7  # resampled at a time, which bounds the memory


def counted(attempts: pd.DataFrame, max_attempts: int) -> pd.DataFrame:
    """Drop the attempts that follow a correct one or pass the limit. Each request's must be in order."""
    earlier_correct = attempts.correct.groupby(attempts.request_id).cumsum() - attempts.correct
    return attempts[(earlier_correct == 0) & (attempts.attempt <= max_attempts)]


def by_request(attempts: pd.DataFrame) -> pd.DataFrame:
    """Sum `counted` attempts into a row for each request. A request that is not `correct` is censored."""
    return attempts.groupby("request_id").agg(
        ttca_s=("latency_s", "sum"), correct=("correct", "any"), attempts=("attempt", "max")
    )


def by_attempt(attempts: pd.DataFrame) -> pd.DataFrame:
    """From `counted` attempts, return the mean TTCA and the success rate had each been the last allowed."""
    totals = attempts.groupby("attempt")[["latency_s", "correct"]].sum().cumsum()
    means = totals / attempts.request_id.nunique()
    return means.set_axis(["mean_ttca_s", "success_rate"], axis="columns").reset_index()


def interval(
    *samples: ArrayLike, statistic: Callable[..., Any] = np.mean, resamples: int, seed: int
) -> tuple[float, float]:
    """Return the percentile bootstrap's interval of a statistic of paired samples. One row gives NaN."""
    columns = [np.asarray(sample, dtype=float) for sample in samples]
    if len(columns[0]) < 2:
        return np.nan, np.nan
    low, high = bootstrap(
        columns,
        statistic,
        n_resamples=resamples,
        batch=max(_BATCH_VALUES // len(columns[0]), 1),
        paired=True,
        confidence_level=CONFIDENCE,
        method="percentile",
        rng=seed,
    ).confidence_interval
    return float(low), float(high)


def summarize(log: pd.DataFrame, max_attempts: int, resamples: int, seed: int) -> dict[str, Any]:
    """Return the content of summary.json for a log of attempts."""
    attempts = counted(log, max_attempts)
    requests = by_request(attempts)
    censored = requests[~requests.correct]
    by_model = attempts.groupby("model").agg(
        attempts=("correct", "size"), accuracy=("correct", "mean"), mean_latency_s=("latency_s", "mean")
    )
    return {
        "format_version": FORMAT_VERSION,
        "requests": len(requests),
        "attempts": len(attempts),
        "ignored_attempts": len(log) - len(attempts),
        "max_attempts": max_attempts,
        "mean_ttca_s": float(requests.ttca_s.mean()),
        "success_rate": float(requests.correct.mean()),
        "censored": len(censored),
        "censored_early": int((censored.attempts < max_attempts).sum()),
        "mean_ttca_uncensored_s": float(requests.ttca_s[requests.correct].mean()),
        "confidence": CONFIDENCE,
        "mean_ttca_interval_s": interval(requests.ttca_s, resamples=resamples, seed=seed),
        "success_rate_interval": interval(requests.correct, resamples=resamples, seed=seed),
        "by_attempt": by_attempt(attempts).to_dict("records"),
        "by_model": by_model.to_dict("index"),
    }
