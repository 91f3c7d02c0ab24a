"""A finished run's folder, as the figures, the claims and the report read it."""

from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml

from analysis.pipeline.paths import simulation_folder
from cascade.errors import TOO_DEEP, InputError
from cascade.files import check_version
from cascade.results.csvs import read_csv


class RunFolder:
    def __init__(self, path: Path, holds: Collection[str] | None = None) -> None:
        """`holds` names the experiments of a folder that was gathered for one figure, and so lacks the others."""
        self.path, self._holds = path, holds
        self.metrics = read_table(path / "metrics.csv", self.config["seed"])
        # What the run studies. A folder of the first release does not say, and its rows show it.
        study = self.config.get("study") or self._study_of_rows()
        self.models: list[str] = study["models"]
        self.policies: list[str] = study["policies"]
        self.seeds: list[int] = study["seeds"]
        self.model: str = study["model"]
        self.policy: str = study["policy"]
        is_own = self.config["trace"]["path"] and len(self.metrics)  # such a trace is named after its file
        self.trace: str = self.metrics.trace.iloc[0] if is_own else self.config["trace"]["name"]

    def select(self, experiment: str, **labels: object) -> pd.DataFrame:
        """Return an experiment's rows with these values. They are of the first seed, unless `seed` is given."""
        if self._holds is not None and experiment not in self._holds:
            raise InputError(f"the figure reads the experiment {experiment!r}, which its `needs` lacks")
        first = {} if experiment == "seeds" else {"seed": self.seeds[0]}
        return where(self.metrics, experiment=experiment, **(first | labels))

    def focus(self, **labels: object) -> pd.DataFrame:
        """Return the main runs on the studied trace, at both operating points."""
        return self.select("main", trace=self.trace, **labels)

    def suffixes(self, prefix: str) -> list[str]:
        names = self.metrics.columns
        return [name.removeprefix(f"{prefix}.") for name in names if name.startswith(f"{prefix}.")]

    def requests(
        self, point: str, model: str, policy: str, columns: list[str], seed: int | None = None
    ) -> pd.DataFrame:
        """Return a main run's requests. Later seeds keep them only for FCFS at the paper's point."""
        labels = {"model": model, "trace": self.trace, "policy": policy}
        folder = simulation_folder(self.path, point, labels, None if seed == self.seeds[0] else seed)
        return pd.read_parquet(folder / "requests.parquet", columns=columns)

    def characteristic(self, name: str) -> pd.DataFrame:
        return read_csv(self.path / "characteristics" / f"{name}.csv")

    @cached_property
    def classes(self) -> list[str]:
        rows, names = where(self.metrics, trace=self.trace), self.suffixes("attainment_by_class")
        return [name for name in names if rows[f"attainment_by_class.{name}"].notna().any()]

    @cached_property
    def capacities(self) -> pd.DataFrame:
        """Each policy's capacity under each `rule`."""
        rows = read_table(self.path / "capacity.csv", self.config["seed"])
        if "rule" not in rows:
            rules = rows.shedding.map({False: "by_length", True: "by_length_shedding"})
            rows = rows.assign(experiment="capacity", rule=rules)
        return where(rows, experiment="capacity").reset_index(drop=True)

    @cached_property
    def capacity(self) -> pd.DataFrame:
        """Each policy's capacity by length bin, with and without `shedding`."""
        return self.capacities[self.capacities.rule != "overall"].reset_index(drop=True)

    @cached_property
    def config(self) -> dict[str, Any]:
        return read_config(self.path / "config.yaml")

    @property
    def source(self) -> str:
        rows = where(self.metrics, trace=self.trace)
        main = where(rows, experiment="main")
        return source_of(main if len(main) else rows, shrunk=bool(rows.shrunk.any()))

    def _study_of_rows(self) -> dict[str, Any]:
        paper = where(self.metrics, experiment="main", point="paper")
        return {
            "models": list(paper.model.unique()),
            "policies": list(paper.policy.unique()),
            "seeds": [self.config["seed"]],
            "model": where(self.metrics, experiment="load").model.iloc[0],
            "policy": where(self.metrics, experiment="ablation").policy.iloc[0],
        }


def read_table(path: Path, seed: int = 0) -> pd.DataFrame:
    """Read metrics.csv or capacity.csv. The first release wrote fewer labels, and its rows are of this `seed`."""
    rows = read_csv(path)
    if "seed" not in rows and "variant" in rows:
        rows = rows.assign(seed=rows.value.where(rows.variant == "seed", seed).astype(int))
        rows = rows.assign(setting=rows.value.map("{:.9g}".format, na_action="ignore"))
    defaults: dict[str, Any] = {"variant": "", "setting": "", "swept": "", "seed": seed, "shrunk": False}
    return rows.assign(**{key: rows[key].fillna(x) if key in rows else x for key, x in defaults.items()})


def read_rows(folder: Path) -> pd.DataFrame:
    """Return the rows of one experiment's folder: its simulations, or else its capacities."""
    rows = read_table(folder / "metrics.csv")
    return rows if len(rows) else read_table(folder / "capacity.csv")


def label_columns(rows: pd.DataFrame) -> list[str]:
    """Return the columns that say what a row is of, apart from its seed. The others are results."""
    swept = dict.fromkeys(key for keys in rows.swept.unique() for key in keys.split())
    labels = ["point", "model", "trace", "policy", *swept, "variant", "setting"]
    return labels + (["rule"] if "rule" in rows else [])


def varying(rows: pd.DataFrame) -> list[str]:
    """Return the `label_columns` that differ between these rows."""
    return [key for key in label_columns(rows) if rows[key].nunique(dropna=False) > 1]


def read_config(path: Path) -> dict[str, Any]:
    try:
        config = dict(yaml.safe_load(path.read_text(encoding="utf-8")))
    except RecursionError as error:
        raise InputError(f"{path}: {TOO_DEEP}") from error
    check_version(path, config.pop("format_version", 1))
    return config


def where(frame: pd.DataFrame, **labels: object) -> pd.DataFrame:
    """Return the rows that have these values. A list or a tuple stands for any of its items."""
    kept = np.ones(len(frame), bool)
    for column, wanted in labels.items():
        kept &= frame[column].isin(wanted if isinstance(wanted, list | tuple) else [wanted]).to_numpy()
    return frame[kept]


def relative_goodput(rows: pd.DataFrame, by: list[str], **baseline: object) -> pd.DataFrame:
    """Add `goodput_ratio`: goodput over that of the group's FCFS run. It is undefined where that has none."""
    fcfs = where(rows, policy="fcfs", **baseline)
    base = rows[by].merge(fcfs[[*by, "goodput_tok_s"]], on=by, how="left").goodput_tok_s
    return rows.assign(goodput_ratio=rows.goodput_tok_s / base.where(base > 0).to_numpy())


def source_of(rows: pd.DataFrame, *, shrunk: bool = False) -> str:
    """Return one line that names the traces and the step times that these runs rest on."""
    data = rows.source.str.removeprefix("Simulated on ").str.partition("; ")
    is_cut = shrunk or ("shrunk" in rows and rows.shrunk.any())
    cut = " A quick run: all but its headline uses only the first minutes of a trace." if is_cut else ""
    return f"Simulated on {' and '.join(data[0].unique())}; {'; '.join(data[2].unique())}.{cut}"
