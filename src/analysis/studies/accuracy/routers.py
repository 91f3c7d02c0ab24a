"""Whether the simulator ranks routers as llm-d measured them, on its benchmarks of shared prefixes."""

from collections.abc import Callable, Iterable
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from analysis.studies.accuracy.others import RouterPoint
from analysis.studies.accuracy.published import Keys
from analysis.studies.accuracy.score import system_of
from cascade.config.schema import Config
from profiling.calibration.cases import Case, scored_times_s
from profiling.corrections import Corrections

CLEAR_RATIO = 2  # a pair is clear if one's measured p90 is this many times the other's


def rank_routers(
    points: Iterable[RouterPoint], configure: Callable[[Keys], Config], corrections: Corrections
) -> list[dict[str, Any]]:
    """A row for each benchmark and pair of routers, over all rates. They are compared by the p90 of TTFT."""
    rows = []
    for each in points:
        config = configure(each.published.keys)
        ttft_s, _ = scored_times_s(Case(config, system_of(config), each.published.point), corrections)
        rows.append(
            (each.published.model, each.rate_rps, each.router, each.ttft_p90_s, np.quantile(ttft_s, 0.9))
        )
    table = pd.DataFrame(rows, columns=["model", "rate_rps", "router", "measured_s", "simulated_s"])
    return [
        {"model": model, **_compare(own.pivot(index="rate_rps", columns="router"), *pair)}
        for model, own in table.groupby("model")
        for pair in combinations(own.groupby("router")["measured_s"].mean().sort_values().index, 2)
    ]


def _compare(by_rate: pd.DataFrame, faster: str, slower: str) -> dict[str, Any]:
    measured, simulated = (
        np.log(by_rate[side, slower] / by_rate[side, faster]) for side in ("measured_s", "simulated_s")
    )
    agrees, is_clear = np.sign(measured) == np.sign(simulated), np.abs(measured) >= np.log(CLEAR_RATIO)
    return {
        "faster": faster,
        "slower": slower,
        "rates": len(by_rate),
        "ranked_as_measured": int(agrees.sum()),
        "clear_rates": int(is_clear.sum()),
        "clear_ranked_as_measured": int((agrees & is_clear).sum()),
        # Geometric means over the rates.
        "measured_ratio": round(float(np.exp(measured.mean())), 2),
        "simulated_ratio": round(float(np.exp(simulated.mean())), 2),
    }
