"""The runs that claims are measured on. A selection that the run lacks is empty, and never an error."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Self, TypeAlias

import pandas as pd

from analysis.pipeline.run_folder import RunFolder, relative_goodput, where
from cascade.traces.workloads import WORKLOADS

Values: TypeAlias = "pd.Series[float]"
Policies = str | tuple[str, ...]

# The paper fixes these, or has no such thing, so they are not assumptions of ours.
_NOT_ASSUMED = ("engine.token_budget", "policy.estimate_noise")
_KEYS = ["point", "model", "trace"]


@dataclass(frozen=True)
class Evidence:
    run: RunFolder
    paper_runs: pd.DataFrame  # on Mixed at the paper's point
    nvme_gb_s: float

    @classmethod
    def of(cls, run: RunFolder) -> Self:
        rows = relative_goodput(run.select("main", point="paper", trace="mixed"), _KEYS)
        return cls(run, rows, run.config["memory"]["nvme_gb_s"])

    def alternatives(self) -> Iterator[tuple[str, "Evidence"]]:
        """Yield the key of each assumption, with the same evidence under each of its other values."""
        rows = where(self.run.metrics, experiment=("sensitivity", "seeds"), point="paper", trace="mixed")
        rows = rows[~rows.variant.isin(_NOT_ASSUMED) & ~rows.folder.isin(self.paper_runs.folder)]
        for (key, value), changed in rows.groupby(["variant", "value"]):
            # A change to the policy leaves the baselines as they were.
            kept = [self.paper_runs] if str(key).startswith("policy.") else []
            runs = relative_goodput(pd.concat([changed, *kept]).drop_duplicates(["model", "policy"]), _KEYS)
            nvme_gb_s = float(str(value)) if key == "memory.nvme_gb_s" else self.nvme_gb_s
            yield str(key), replace(self, paper_runs=runs, nvme_gb_s=nvme_gb_s)

    def mixed(self, column: str, policy: Policies, **labels: object) -> Values:
        """Return `column` by model, on Mixed at the paper's point."""
        return _column(where(self.paper_runs, policy=policy, **labels).set_index("model"), column)

    def grouped(self, prefix: str, policy: Policies) -> pd.DataFrame:
        """Return a row for each model, with a column for each entry of the summary's `prefix` object."""
        rows = where(self.paper_runs, policy=policy).set_index("model")
        return rows.filter(like=f"{prefix}.").rename(columns=lambda name: name.removeprefix(f"{prefix}."))

    def matched(self, column: str, policy: Policies, **labels: object) -> Values:
        """Return `column` by model and workload, at the matched points."""
        rows = _sweep(self.run, "main", "matched", WORKLOADS)
        return _column(where(rows, policy=policy, **labels).set_index(["model", "trace"]), column)

    def fewer(self, column: str, policy: Policies, **labels: object) -> Values:
        """Return `column` by the number of instances removed from the paper's point."""
        rows = _sweep(self.run, "instances", "paper", "mixed", value=0)
        return _column(where(rows, policy=policy, **labels).set_index("value"), column)

    def loaded(self, column: str, policy: Policies, qps: float) -> Values:
        """Return `column` for Qwen at this load. Goodput is relative to FCFS's at 32 requests a second."""
        rows = _sweep(self.run, "load", "paper", "mixed", value=32)
        return _column(where(rows, model="qwen25_72b", policy=policy, value=qps), column)


@cache
def _sweep(run: RunFolder, experiment: str, point: str, traces: Hashable, **baseline: float) -> pd.DataFrame:
    return relative_goodput(run.select(experiment, point=point, trace=traces), _KEYS, **baseline)


def _column(rows: pd.DataFrame, column: str) -> Values:
    if column == "violations":
        return (rows.violation_rate * rows.requests).round()
    return rows.reindex(columns=[column])[column].astype(float)
