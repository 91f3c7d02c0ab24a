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


def read_results(folder: Path) -> Results:
    tables = {name: read_csv(folder / f"{name}.csv") for name in TABLES}
    return Results(**tables, summary=read_json(folder / SUMMARY_FILE, dict[str, Any]))
