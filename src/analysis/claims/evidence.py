"""The runs that claims are measured on. A selection that the run lacks is empty, and never an error."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import pandas as pd

from analysis.run_folder import RunFolder, relative_goodput, where
from cascade.traces.workloads import WORKLOADS

Values: TypeAlias = "pd.Series[float]"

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
        return cls(run, run.select("main", point="paper", trace="mixed"), run.config["memory"]["nvme_gb_s"])

    def alternatives(self) -> Iterator[tuple[str, "Evidence"]]:
        """The same evidence under each other value of an assumption, with the assumption's key."""
        rows = self.run.select("sensitivity", point="paper", trace="mixed")
        for (key, value), changed in rows[~rows.variant.isin(_NOT_ASSUMED)].groupby(["variant", "value"]):
            # A change to the policy leaves the baselines as they were.
            kept = [self.paper_runs] if str(key).startswith("policy.") else []
            runs = pd.concat([changed, *kept]).drop_duplicates(["model", "policy"])
            nvme_gb_s = float(str(value)) if key == "memory.nvme_gb_s" else self.nvme_gb_s
            yield str(key), replace(self, paper_runs=runs, nvme_gb_s=nvme_gb_s)

    def mixed(self, column: str, policy: str | tuple[str, ...], **labels: object) -> Values:
        """By model."""
        rows = relative_goodput(self.paper_runs, _KEYS)
        return _column(where(rows, policy=policy, **labels).set_index("model"), column)

    def grouped(self, prefix: str, policy: str | tuple[str, ...]) -> pd.DataFrame:
        """By model, a column for each entry of the summary's `prefix` object."""
        rows = where(self.paper_runs, policy=policy).set_index("model")
        return rows.filter(like=f"{prefix}.").rename(columns=lambda name: name.removeprefix(f"{prefix}."))

    def matched(self, column: str, policy: str | tuple[str, ...], **labels: object) -> Values:
        """By model and workload."""
        rows = relative_goodput(self.run.select("main", point="matched", trace=WORKLOADS), _KEYS)
        return _column(where(rows, policy=policy, **labels).set_index(["model", "trace"]), column)

    def fewer(self, column: str, policy: str | tuple[str, ...], **labels: object) -> Values:
        """By the number of instances removed."""
        rows = relative_goodput(self.run.select("instances", point="paper", trace="mixed"), _KEYS, value=0)
        return _column(where(rows, policy=policy, **labels).set_index("value"), column)

    def loaded(self, column: str, policy: str | tuple[str, ...], qps: float) -> Values:
        """Qwen at this load, with goodput relative to FCFS's at 32 requests a second."""
        rows = self.run.select("load", point="paper", trace="mixed", model="qwen25_72b")
        return _column(where(relative_goodput(rows, _KEYS, value=32), policy=policy, value=qps), column)


def _column(rows: pd.DataFrame, column: str) -> Values:
    if column == "violations":
        return (rows.violation_rate * rows.requests).round()
    return rows.reindex(columns=[column])[column].astype(float)
