"""A run's summary, from its requests."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cascade.policy.tiers import TIER_2
from cascade.results.causes import Columns, count_by_cause, count_by_largest_cause
from cascade.results.percentiles import percentiles

_BIN_EDGES = (50, 75, 90, 95, 99)
LENGTH_BINS = ("p0-50", "p50-75", "p75-90", "p90-95", "p95-99", "p99+")


def latencies(
    arrival_s: ArrayLike, first_token_s: ArrayLike, finish_s: ArrayLike, output_tokens: NDArray[np.int64]
) -> Columns:
    """A reply of one token has no TPOT."""
    gaps = np.where(output_tokens > 1, output_tokens - 1, np.nan)
    return {
        "ttft_s": np.subtract(first_token_s, arrival_s),
        "tpot_s": np.subtract(finish_s, first_token_s) / gaps,
        "e2e_s": np.subtract(finish_s, arrival_s),
    }


def against_slos(times: Columns, ttft_slo_s: NDArray[np.float64], tpot_slo_s: NDArray[np.float64]) -> Columns:
    """A request with no first token has missed."""
    met = (times["ttft_s"] <= ttft_slo_s) & ~(times["tpot_s"] > tpot_slo_s)
    return {"met_slo": met, "ttft_slo_s": ttft_slo_s, "tpot_slo_s": tpot_slo_s}


def sending_s(requests: Columns) -> NDArray[np.float64]:
    """When each request's latencies start, which for a live client is a little after it was due."""
    return requests["arrival_s"] + requests.get("send_lag_s", 0.0)


def summarize(
    requests: Columns, classes: Sequence[str], *, closed_loop: bool = False, span_s: float | None = None
) -> dict[str, Any]:
    """Rates are fractions, and a figure that is undefined is None. `span_s` is how long the load was offered."""
    met, served = requests["met_slo"], ~requests["rejected"]
    inputs, outputs, ttft_s = requests["input_tokens"], requests["output_tokens"], requests["ttft_s"]
    by_length = attainment(met, length_bins(inputs), LENGTH_BINS)
    by_class = attainment(met, requests["class_id"], classes)
    arrival_s, tpot_s = requests["arrival_s"], requests["tpot_s"][served & (outputs > 1)]
    duration_s = float((sending_s(requests) + np.where(served, requests["e2e_s"], 0)).max() - arrival_s.min())
    # A closed loop offers its load until the last reply, and may have sent everything at the start.
    span_s = span_s or (duration_s if closed_loop else float(np.ptp(arrival_s)))
    tier2 = served & (requests["tier"] == TIER_2)
    unrestored = {**requests, "ttft_s": ttft_s - requests["restore_s"]}
    would_meet = against_slos(unrestored, requests["ttft_slo_s"], requests["tpot_slo_s"])["met_slo"]
    return {
        "requests": len(met),
        "completed": int(served.sum()),
        "rejected": int((~served).sum()),
        "input_tokens": int(inputs.sum()),
        "output_tokens": int(outputs.sum()),
        "span_s": span_s,
        "qps": _ratio(len(met), span_s),
        "cached_share": _ratio(requests["cached_tokens"].sum(), inputs.sum()),
        "violation_rate": float((~met).mean()),
        "goodput_tok_s": _ratio(outputs[met].sum(), span_s),
        "throughput_tok_s": _ratio(outputs[served].sum(), duration_s),
        "jain_length": jain(list(by_length.values())),
        "jain_class": jain(list(by_class.values())),
        "worst_bin_attainment": min(by_length.values()),
        "ttft_mean_s": mean(ttft_s[served]),
        "tpot_mean_s": mean(tpot_s),
        "e2e_mean_s": mean(requests["e2e_s"][served]),
        **named_percentiles("ttft", ttft_s[served], (50, 90, 95, 99)),
        **named_percentiles("tpot", tpot_s, (50, 99)),
        "tier2_share": float(tier2.mean()),
        **named_percentiles("tier2_ttft", ttft_s[tier2], (50, 99)),
        "preemptions": int(requests["preemptions"].sum()),
        "restored_tokens": int(requests["restored_tokens"].sum()),
        "nvme_tokens": int(requests["nvme_tokens"].sum()),
        "violations_without_restore_time": int((~would_meet).sum()),
        "violations_by_cause": count_by_cause(requests),
        "violations_by_largest_cause": count_by_largest_cause(requests),
        "attainment_by_length": by_length,
        "attainment_by_class": by_class,
    }


def length_bins(input_tokens: NDArray[np.int64]) -> NDArray[np.intp]:
    """An index into LENGTH_BINS. A length equal to an edge falls in the lower bin."""
    return np.searchsorted(percentiles(input_tokens, _BIN_EDGES), input_tokens)


def attainment(met: NDArray[np.bool_], group: NDArray[Any], names: Sequence[str]) -> dict[str, float]:
    """The share of each group that met its SLO. Empty groups are left out."""
    sizes = np.bincount(group, minlength=len(names))
    hits = np.bincount(group, met, minlength=len(names))
    return {name: float(hits[i] / sizes[i]) for i, name in enumerate(names) if sizes[i]}


def jain(attainments: Sequence[float]) -> float | None:
    """Jain's index, which is 1 when all groups attain alike and 1/n when only one attains at all (Eq. 1)."""
    return _ratio(sum(attainments) ** 2, len(attainments) * sum(a * a for a in attainments))


def _ratio(numerator: float, denominator: float) -> float | None:
    return float(numerator / denominator) if denominator else None


def mean(times_s: NDArray[np.float64]) -> float | None:
    return _ratio(times_s.sum(), len(times_s))


def named_percentiles(
    name: str, times_s: NDArray[np.float64], ranks: Sequence[int]
) -> dict[str, float | None]:
    values = percentiles(times_s, ranks).tolist() if len(times_s) else [None] * len(ranks)
    return {f"{name}_p{rank}_s": value for rank, value in zip(ranks, values, strict=True)}
