"""One self-contained page: the claims, then the figures and tables, then provenance."""

import base64
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from msgspec.structs import asdict

from analysis.pipeline.outputs import TABLE_TITLES
from analysis.pipeline.run_folder import RunFolder
from analysis.report.captions import Caption, read_captions
from analysis.report.claims import VERDICTS
from analysis.report.markup import cell_text
from cascade.files import read_json, write_text
from cascade.results.csvs import read_csv


def write_report(run_folder: Path, figures: Path) -> None:
    run = RunFolder(run_folder)
    environment = Environment(
        loader=PackageLoader("analysis.report", "."), autoescape=True, undefined=StrictUndefined
    )
    environment.filters["cell"] = cell_text
    captions: dict[str, Caption] = {}
    for name in ("captions.json", "validation_captions.json", "ttca/captions.json"):
        captions |= read_captions(run_folder / name)
    # A job's simulations share their inputs, but each trace has its own.
    folders = run.select("main").drop_duplicates("trace").folder
    manifests = [read_json(Path(folder, "manifest.json"), dict[str, Any]) for folder in folders]
    page = environment.get_template("report.html.jinja").render(
        run=run,
        verdicts=VERDICTS,
        claims=pd.read_csv(run_folder / "claims.csv", dtype=str, keep_default_na=False),
        figures=[
            asdict(text)
            | {"name": name, "png": base64.b64encode((figures / f"{name}.png").read_bytes()).decode()}
            for name, text in captions.items()
        ],
        tables={
            title: read_csv(figures / f"{name}.csv").drop(columns="source")
            for name, title in TABLE_TITLES.items()
        },
        simulations=run.metrics.folder.nunique(),
        versions=manifests[0]["versions"],
        checksums={name: sha for each in manifests for name, sha in each["trace"]["checksums"].items()},
        notes=dict.fromkeys(note for each in manifests for note in each["trace"]["notes"]),
        config=(run_folder / "config.yaml").read_text(encoding="utf-8"),
    )
    write_text(run_folder / "report.html", page)
