"""The LAAR paper's claims, in our words. A cell is one language at one length."""

import pandas as pd

from analysis.pipeline.run_folder import where
from analysis.report.claims import Scored
from analysis.report.scoring import Claim, NotRun, about, at_least, score
from analysis.studies.laar.results import CELL, Results

POINT = "lookups"
_PAPER_BASELINES = ("load_aware", "session_affinity")
_PAPER_TOKENS = (4096, 65536)
# A smaller replay than conf/retries.yaml's may give other verdicts.
_FULL_SIZE = {"requests": 160, "max_attempts": 10}


def score_laar(results: Results) -> Scored:
    lengths = results.single_shot.length_tokens
    at_scale = bool(lengths.min() <= _PAPER_TOKENS[0] and lengths.max() >= _PAPER_TOKENS[1])
    scale = (
        "The paper's claims are for 4K to 64K tokens, and these verdicts are no evidence about that scale."
    )
    return Scored(
        "laar",
        "LAAR" if at_scale else "LAAR (not tested at its scale)",
        "" if _is_shrunk(results) else results.against_chance,
        f"Routing is simulated. {results.measured} {'' if at_scale else scale}".strip(),
        at_scale,
        [score(claim, [results]) for claim in CLAIMS],
    )


def _is_shrunk(results: Results) -> bool:
    return any(results.summary.get(key, least) < least for key, least in _FULL_SIZE.items())


def _replayed(results: Results) -> Results:
    if _is_shrunk(results):
        raise NotRun
    return results


def _by_model(results: Results, column: str) -> pd.DataFrame:
    return results.single_shot.pivot(index=CELL, columns="model", values=column)


def _by_router(results: Results, column: str) -> pd.DataFrame:
    return _replayed(results).closed_loop.pivot(index=CELL, columns="router", values=column)


def _rise_with_length(by_cell: pd.DataFrame) -> "pd.Series[float]":
    """Return each column's rise from the shortest context to the longest, as a mean over languages."""
    means = by_cell.groupby("length_tokens").mean()
    return means.iloc[-1] - means.iloc[0] if len(means) > 1 else means.iloc[0] * float("nan")


def _best_models(results: Results) -> list[float]:
    accuracy = _by_model(results, "accuracy")
    alone_at_top = accuracy.rank(axis="columns", ascending=False, method="max") == 1
    return [alone_at_top.any().sum()]


def _same_latency_order(results: Results) -> list[float]:
    return [_by_model(results, "mean_latency_s").rank(axis="columns").value_counts(normalize=True).max()]


def _cells_most_successful(results: Results) -> list[float]:
    rates = _by_router(results, "success_rate")
    return [(rates.laar >= rates[list(_PAPER_BASELINES)].max(axis="columns")).mean()]


def _cells_behind_at_first(results: Results) -> list[float]:
    first = where(results.by_attempt, attempt=1).pivot(index=CELL, columns="router", values="success_rate")
    behind = first[list(_PAPER_BASELINES)].gt(first.laar, axis="index")
    return [(behind & (_by_router(results, "gain")[list(_PAPER_BASELINES)] > 0)).any(axis="columns").sum()]


def _attempts_past_models(results: Results) -> list[float]:
    return [
        where(_replayed(results).by_attempt, router="laar").attempt.max()
        - results.single_shot.model.nunique()
    ]


# fmt: off
CLAIMS: tuple[Claim[Results], ...] = (
    Claim("laar_accuracy_falls", "LAAR 3.1", "Each model's loss of accuracy from the shortest context to the longest",
          at_least(0, neutral=0), lambda r: -_rise_with_length(_by_model(r, "accuracy")), POINT),
    Claim("laar_no_best_model", "LAAR 3.1", "No model is the most accurate everywhere (models that lead a cell)",
          at_least(2, neutral=1), _best_models, POINT),
    Claim("laar_latency_order", "LAAR 3.1", "Share of cells in which the models' latencies have the same order",
          about(1, neutral=0), _same_latency_order, POINT),
    Claim("laar_gain_load_aware", "LAAR 6.2", "The share of load-aware routing's mean TTCA that LAAR saves, at most",
          about(0.31, neutral=0), lambda r: [_by_router(r, "gain").load_aware.max()], POINT),
    Claim("laar_gain_session", "LAAR 6.2", "The same for session affinity",
          about(0.49, neutral=0), lambda r: [_by_router(r, "gain").session_affinity.max()], POINT),
    Claim("laar_gains_mostly", "LAAR 1", "Share of cells in which LAAR's mean TTCA is below each of those two",
          at_least(0.5, neutral=0.5), lambda r: (_by_router(r, "gain")[list(_PAPER_BASELINES)] > 0).mean(), POINT),
    Claim("laar_most_successful", "LAAR 6.2", "Share of cells in which neither ends with a higher success rate",
          at_least(0.5, neutral=0.5), _cells_most_successful, POINT),
    Claim("laar_slow_start", "LAAR 6.2", "Cells in which LAAR trails one at the first attempt, yet has the lower TTCA",
          at_least(1, neutral=0), _cells_behind_at_first, POINT),
    Claim("laar_load_aware_nears", "LAAR 6.2", "The gain over load-aware routing shrinks with length (by)",
          at_least(0, neutral=0), lambda r: -_rise_with_length(_by_router(r, "gain")[["load_aware"]]), POINT),
    Claim("laar_session_recedes", "LAAR 6.2", "The gain over session affinity grows with length (by)",
          at_least(0, neutral=0), lambda r: _rise_with_length(_by_router(r, "gain")[["session_affinity"]]), POINT),
    # The paper's LAAR seems to stop once every model has failed, while its baselines go on to ten attempts.
    Claim("laar_attempts", "LAAR 6.2", "LAAR's attempts beyond one a model (ours: all routers share one stopping rule)",
          about(0, neutral=5), _attempts_past_models, POINT, testable=False),
)
# fmt: on
