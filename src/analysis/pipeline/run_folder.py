"""A finished run's folder, as the figures, the claims and the report read it."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml

from analysis.pipeline.paths import simulation_folder
from cascade.files import check_version
from cascade.results.csvs import read_csv


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.metrics = read_csv(path / "metrics.csv")
        self.metrics["variant"] = self.metrics.variant.fillna("")
        paper = self.select("main", point="paper")
        self.models: list[str] = list(paper.model.unique())
        self.policies: list[str] = list(paper.policy.unique())
        # What the run studies closely.
        self.trace: str = paper.trace.iloc[0]
        self.model: str = self.select("load").model.iloc[0]
        self.policy: str = self.select("ablation").policy.iloc[0]
        self.classes = [name for name in self.suffixes("attainment_by_class") if self._in_trace(name)]

    def select(self, experiment: str, **labels: object) -> pd.DataFrame:
        return where(self.metrics, experiment=experiment, **labels)

    def focus(self, **labels: object) -> pd.DataFrame:
        """Return the main runs on the studied trace, at both operating points."""
        return self.select("main", trace=self.trace, **labels)

    def suffixes(self, prefix: str) -> list[str]:
        names = self.metrics.columns
        return [name.removeprefix(f"{prefix}.") for name in names if name.startswith(f"{prefix}.")]

    def requests(self, point: str, model: str, policy: str, columns: list[str]) -> pd.DataFrame:
        folder = simulation_folder(self.path, point, {"model": model, "trace": self.trace, "policy": policy})
        return pd.read_parquet(folder / "requests.parquet", columns=columns)

    def characteristic(self, name: str) -> pd.DataFrame:
        return read_csv(self.path / "characteristics" / f"{name}.csv")

    @cached_property
    def capacity(self) -> pd.DataFrame:
        return read_csv(self.path / "capacity.csv")

    @cached_property
    def config(self) -> dict[str, Any]:
        return read_config(self.path / "config.yaml")

    @property
    def source(self) -> str:
        return source_of(self.focus())

    def _in_trace(self, class_name: str) -> bool:
        return bool(self.focus()[f"attainment_by_class.{class_name}"].notna().any())


def read_config(path: Path) -> dict[str, Any]:
    config = dict(yaml.safe_load(path.read_text(encoding="utf-8")))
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


def source_of(rows: pd.DataFrame) -> str:
    """Return one line that names the traces and the step times that these runs rest on."""
    data = rows.source.str.removeprefix("Simulated on ").str.partition("; ")
    return f"Simulated on {' and '.join(data[0].unique())}; {'; '.join(data[2].unique())}."
