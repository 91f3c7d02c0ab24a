"""Tables I to III, ours beside the paper's."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from analysis.pipeline.outputs import TABLE_TITLES, TABLES
from analysis.pipeline.run_folder import RunFolder, source_of
from analysis.report.markup import latex_table, markdown_table, markdown_text
from cascade.files import write_text
from cascade.results.csvs import write_csv
from cascade.traces.stats import TABLE_II

_SETUP = {"weights": "nvfp4", "kv_cache": "fp8", "gpu": "gb200", "tensor_parallel": 4}
_TABLE_I = {
    "qwen25_72b": _SETUP | {"attention": "MHA"},
    "llama3_70b": _SETUP | {"attention": "GQA"},
    "llama3_405b": _SETUP | {"attention": "GQA"},
}


def write_tables(run_folder: Path, out: Path) -> None:
    run = RunFolder(run_folder)
    source = source_of(run.select("main"))
    for name, rows in zip(TABLES, (models(run), traces(run), slos(run)), strict=True):
        write_csv(out / f"{name}.csv", rows.assign(source=source))
        write_text(
            out / f"{name}.md",
            f"# {TABLE_TITLES[name]}\n\n{markdown_table(rows)}\n\n{markdown_text(source)}\n",
        )
        write_text(
            out / f"{name}.tex", latex_table(rows, f"{TABLE_TITLES[name].partition(': ')[2]}. {source}")
        )


def models(run: RunFolder) -> pd.DataFrame:
    return _beside(run.characteristic("systems"), "model", _TABLE_I)


def traces(run: RunFolder) -> pd.DataFrame:
    ours = run.characteristic("traces")
    ours = ours.assign(data=ours.synthetic.map({True: "synthetic", False: "real"}))
    return _beside(ours[["trace", "data", *TABLE_II["mixed"], "ideal_hit"]], "trace", TABLE_II)


def slos(run: RunFolder) -> pd.DataFrame:
    """Return Table III: the paper's targets, which the runs use, beside what its rule gives on our timings."""
    rows = run.characteristic("slos").rename(columns={"ttft_s": "our_ttft_s", "tpot_s": "our_tpot_s"})
    rows["ttft_paper_over_ours"] = rows.paper_ttft_s / rows.our_ttft_s
    ttft = ["paper_ttft_s", "our_ttft_s", "ttft_paper_over_ours"]
    return rows[["model", "class", *ttft, "paper_tpot_s", "our_tpot_s"]]


def _beside(ours: pd.DataFrame, key: str, published: Mapping[str, Mapping[str, object]]) -> pd.DataFrame:
    rows = []
    for row in ours.to_dict("records"):
        if row[key] in published:
            rows.append({key: row[key], "from": "paper", **published[row[key]]})
        rows.append({"from": "ours"} | {str(column): value for column, value in row.items()})
    return pd.DataFrame(rows, columns=[key, "from", *ours.columns.drop(key)])
