"""A sweep's table, which sweep.csv holds."""

from collections.abc import Sequence

import pandas as pd

from cascade.config.schema import flatten
from cascade.sweeps.grid_runs import Sweep
from cascade.sweeps.run import Summary
from cascade.sweeps.workers import Failure

FILE_NAME = "sweep.csv"


def sweep_table(sweep: Sweep, outcomes: Sequence[Summary | Failure]) -> pd.DataFrame:
    """Return a row a run: its number, its swept keys, why it failed if it did, and its summary."""
    rows = []
    for number, (point, outcome) in enumerate(zip(sweep.points, outcomes, strict=True)):
        row = {
            "run": number,
            **point.swept,
            "error": outcome.reason if isinstance(outcome, Failure) else None,
        }
        summary = {} if isinstance(outcome, Failure) else dict(flatten(outcome))
        rows.append(row | {key: summary[key] for key in summary if key not in (*row, "format_version")})
    table = pd.DataFrame(rows)
    # A failed run's empty cells would turn counts into floats, which a CSV file rounds.
    counts = [key for key in map(str, table) if {type(row.get(key)) for row in rows} == {int, type(None)}]
    return table.astype(dict.fromkeys(counts, "Int64"))
