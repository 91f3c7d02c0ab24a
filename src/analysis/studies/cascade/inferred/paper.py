"""Every figure that the paper's text gives for a policy on Mixed with a Llama, at its own instance counts."""

from typing import Any, NamedTuple

from analysis.report.scoring import Expected, about, at_least, at_most
from cascade.results.metrics import LENGTH_BINS

FEWER_INSTANCES = 2  # at the end of Figure 13, which leaves out Llama-3-70B
FEWER_MODELS = ("qwen25_72b", "llama3_405b")
FEWER_POLICIES = ("fcfs", "edf")

Summary = dict[str, Any]


class Runs(NamedTuple):
    """A policy's summaries with all instances and with fewer, and FCFS's with all."""

    own: Summary
    fewer: Summary | None
    fcfs: Summary


class Figure(NamedTuple):
    name: str  # of a measure
    policies: tuple[str, ...]
    expected: Expected
    models: tuple[str, ...] = ("llama3_70b", "llama3_405b")


_BLIND, _CASCADE = ("fcfs", "edf"), ("cascade_literal", "cascade")
_ALL = ("qwen25_72b", "llama3_70b", "llama3_405b")

FIGURES = (
    Figure("best_bin", _BLIND, Expected(0.5, 0.7, neutral=0.15), _ALL),
    Figure("worst_bin", _BLIND, Expected(0.5, 0.7, neutral=0.15), _ALL),
    Figure("unfairness", _BLIND, Expected(0.01, 0.05, neutral=0.4), _ALL),
    Figure("queueing_share", (*_BLIND, "sjf"), at_least(0.5, neutral=0.25)),
    Figure("ttft_p90_s", ("fcfs",), at_least(20, neutral=2)),
    Figure("ttft_p90_s", _BLIND, Expected(100, 1000, neutral=4.23), ("qwen25_72b",)),
    Figure("fewer_violation_rate", FEWER_POLICIES, at_least(0.9, neutral=0.16), FEWER_MODELS),
    Figure("fewer_goodput_ratio", FEWER_POLICIES, about(0.05, neutral=1), FEWER_MODELS),
    Figure(LENGTH_BINS[0], ("sjf",), Expected(0.12, 0.16, neutral=0.5)),
    Figure(LENGTH_BINS[-1], ("sjf",), Expected(0.65, 0.72, neutral=0.16)),
    Figure("best_bin", _CASCADE, Expected(0.02, 0.15, neutral=0.5)),
    Figure("worst_bin", _CASCADE, Expected(0.02, 0.15, neutral=0.5)),
    Figure("unfairness", _CASCADE, at_most(0.02, neutral=0.05)),
    Figure("goodput_ratio", _CASCADE, about(2.7, neutral=1), ("llama3_405b",)),
)


def expected(model: str, policy: str) -> dict[str, Expected]:
    return {each.name: each.expected for each in FIGURES if model in each.models and policy in each.policies}


def measures(runs: Runs) -> dict[str, float]:
    """Our figures, by name. Those that are undefined are left out. A length bin's is its violation rate."""
    own, fewer, fcfs = runs
    bins = {name: 1 - share for name, share in own["attainment_by_length"].items()}
    causes = own["violations_by_largest_cause"]
    found = {
        "violation_rate": own["violation_rate"],
        "goodput_ratio": _ratio(own["goodput_tok_s"], fcfs["goodput_tok_s"]),
        **bins,
        "best_bin": min(bins.values()),
        "worst_bin": max(bins.values()),
        "unfairness": own["jain_class"] and 1 - own["jain_class"],
        "queueing_share": _ratio(causes["queueing"], sum(causes.values())),
        "ttft_p90_s": own["ttft_p90_s"],
        "ttft_p99_s": own["ttft_p99_s"],
        "fewer_violation_rate": fewer and fewer["violation_rate"],
        "fewer_goodput_ratio": fewer and _ratio(fewer["goodput_tok_s"], fcfs["goodput_tok_s"]),
    }
    return {name: value for name, value in found.items() if value is not None}


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None
