"""The replay's folder, as the figures and the claims read it."""

from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from analysis.studies.laar.design import SUMMARY_FILE
from cascade.files import read_json
from cascade.results.csvs import read_csv

CELL = ["length_tokens", "language"]
TABLES = ("single_shot", "by_attempt", "closed_loop", "open_loop")


class Results(NamedTuple):
    single_shot: pd.DataFrame
    by_attempt: pd.DataFrame
    closed_loop: pd.DataFrame
    open_loop: pd.DataFrame
    summary: dict[str, Any]

    @property
    def measured(self) -> str:
        """What the answers rest on, and at what scale."""
        rows = self.single_shot
        models = ", ".join(Path(model).name for model in rows.model.unique())
        lengths = f"{rows.length_tokens.min():,} to {rows.length_tokens.max():,} tokens"
        return f"{self.summary['source']}: {models}; {lengths}."

    @property
    def replayed(self) -> str:
        queries = f"{self.closed_loop.queries.min()} held-out queries a language and length"
        return f"Simulated instances with measured step times, replaying {queries}. {self.measured}"

    @property
    def tie_shares(self) -> pd.DataFrame:
        """By router, the share of its choices in the closed loop in which all models tied, and two or more."""
        counts = self.closed_loop.reindex(columns=["router", "choices", "ties_of_all", "ties_of_two_or_more"])
        sums = counts.groupby("router").sum()
        return sums.drop(columns="choices").div(sums.choices, axis="index")

    @property
    def against_chance(self) -> str:
        if "choices" not in self.closed_loop:  # an earlier release's replay
            return ""
        ties = self.tie_shares.loc["load_aware"]
        return (
            f"Load-aware routing sees only waiting requests, so all models tie in {ties.ties_of_all:.0%} of its "
            f"choices, and two or more in {ties.ties_of_two_or_more:.0%}. Over all cells LAAR saves "
            f"{self.mean_gain('load_aware'):.0%} of its TTCA, and {self.mean_gain('random'):.0%} of a random router's."
        )

    def mean_gain(self, router: str) -> float:
        """Return the share of this router's TTCA that LAAR saves in the closed loop, over all cells."""
        means_s = self.closed_loop.groupby("router").mean_ttca_s.mean()
        return float(1 - means_s["laar"] / means_s[router])


def read_results(folder: Path) -> Results:
    tables = {name: read_csv(folder / f"{name}.csv") for name in TABLES}
    return Results(**tables, summary=read_json(folder / SUMMARY_FILE, dict[str, Any]))
