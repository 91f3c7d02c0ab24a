"""The runs that claims are measured on, a seed at a time. A selection that the run lacks is empty, and no error."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np
import pandas as pd

from analysis.pipeline.run_folder import RunFolder, relative_goodput, where
from analysis.report.scoring import NotRun
from cascade.traces.workloads import WORKLOADS

Values: TypeAlias = "pd.Series[float]"
Policies = str | tuple[str, ...]

LITERAL = "cascade_literal"
# The paper fixes these, or has no such thing, so they are not assumptions of ours.
_NOT_ASSUMED = ("engine.token_budget", "policy.estimate_noise")
_KEYS = ["model", "trace"]


class Runs:
    """One experiment's runs on one seed. What is read from them is labelled by the columns `by`."""

    def __init__(self, rows: pd.DataFrame, by: list[str], **baseline: float) -> None:
        rows = rows.assign(violations=(rows.violation_rate * rows.requests).round())
        self.rows = relative_goodput(rows, _KEYS, **baseline).set_index(by, drop=False)

    def __call__(self, column: str, policy: Policies, **labels: object) -> Values:
        return self.rows[column][self._chosen(policy=policy, **labels)].astype(float)

    def grouped(self, prefix: str, policy: Policies) -> pd.DataFrame:
        """Return a column for each entry of the summary's `prefix` object."""
        rows = self.rows.filter(like=f"{prefix}.")[self._chosen(policy=policy)]
        return rows.rename(columns=lambda name: name.removeprefix(f"{prefix}."))

    def _chosen(self, **labels: object) -> np.ndarray:
        chosen = np.ones(len(self.rows), bool)
        for column, wanted in labels.items():
            chosen &= np.isin(self.rows[column].to_numpy(), np.asarray(wanted))
        if self.rows.shrunk.to_numpy(bool)[chosen].any():
            raise NotRun
        return chosen


@dataclass(frozen=True)
class Evidence:
    run: RunFolder
    seed: int
    nvme_gb_s: float
    mixed: Runs  # on Mixed at the paper's point
    recorded: Runs  # every workload on those instance counts, at its recorded rate
    matched: Runs  # every workload at its matched point
    fewer: Runs  # `value` instances fewer than the paper's, with goodput over FCFS's on all of them
    load: Runs  # Qwen at `value` requests a second, with goodput over FCFS's at 32

    @classmethod
    def of(cls, run: RunFolder, seed: int, cascade: str = "cascade") -> Self:
        """`cascade` is the policy that the claims then know as Cascade."""

        def rows(experiment: str, point: str, trace: Policies = "mixed", **labels: str) -> pd.DataFrame:
            found = run.select(experiment, point=point, trace=trace, seed=seed, **labels)
            found = found[(found.policy != "cascade") | (cascade == "cascade")]
            return found.assign(policy=found.policy.replace(cascade, "cascade"))

        return cls(
            run,
            seed,
            run.config["memory"]["nvme_gb_s"],
            mixed=Runs(rows("main", "paper"), ["model"]),
            recorded=Runs(rows("paper_traces", "paper", WORKLOADS), _KEYS),
            matched=Runs(rows("main", "matched", WORKLOADS), _KEYS),
            fewer=Runs(rows("instances", "paper"), ["value"], value=0),
            load=Runs(rows("load", "paper", model="qwen25_72b"), ["value"], value=32),
        )


def alternatives(seeds: list[Evidence]) -> Iterator[tuple[str, list[Evidence]]]:
    """Yield the key of each assumption, with the same seeds' evidence under each of its other values.

    That is for the seeds which have it. A model that has it on the first seed alone stands in with that one.
    """
    run = seeds[0].run
    defaults = run.select("main", point="paper", trace="mixed", seed=run.seeds)
    rows = run.select("sensitivity", point="paper", trace="mixed", seed=run.seeds, shrunk=False)
    rows = rows[~rows.variant.isin(_NOT_ASSUMED) & ~rows.folder.isin(defaults.folder)]
    for (key, value, _), changed in rows.groupby(["variant", "value", "setting"], dropna=False):
        if str(key).startswith("policy."):  # a change to the policy leaves the baselines as they were
            kept = defaults.merge(changed[["model", "seed"]].drop_duplicates())
            changed = pd.concat([changed, kept]).drop_duplicates(["model", "policy", "seed"])
        first = where(changed, seed=seeds[0].seed)
        speed = {"nvme_gb_s": float(str(value))} if key == "memory.nvme_gb_s" else {}
        others = []
        for evidence in seeds:
            if len(own := where(changed, seed=evidence.seed)):
                runs = pd.concat([own, first[~first.model.isin(own.model)]])
                others.append(replace(evidence, mixed=Runs(runs, ["model"]), **speed))  # type: ignore[arg-type]
        yield str(key), others
