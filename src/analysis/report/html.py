"""One self-contained page: five sentences and a figure, the claims, the other figures, tables and provenance."""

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
from analysis.report.opening import opening
from cascade.files import read_json, write_text
from cascade.results.csvs import read_csv

_SCREEN_SCALE = 0.72  # of a PNG, at which its type is about as large as the page's


def templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("analysis.report", "."), autoescape=True, undefined=StrictUndefined
    )
    environment.filters["cell"] = cell_text
    return environment


def write_report(run_folder: Path, figures: Path) -> None:
    run = RunFolder(run_folder)
    captions: dict[str, Caption] = {}
    # A Snakefile that an earlier `cascade init` laid out draws no timed validation.
    timed = [file.name for file in run_folder.glob("validation_timed_captions.json")]
    for name in ("captions.json", "validation_captions.json", *timed, "ttca/captions.json"):
        captions |= read_captions(run_folder / name)
    # A job's simulations share their inputs, but each trace has its own.
    folders = run.select("main").drop_duplicates("trace").folder
    manifests = [read_json(Path(folder, "manifest.json"), dict[str, Any]) for folder in folders]
    claims = pd.read_csv(run_folder / "claims.csv", dtype=str, keep_default_na=False)
    shown = {name: inline_figure(figures / f"{name}.png", caption) for name, caption in captions.items()}
    users = run_folder / "experiments.html"
    page = (
        templates()
        .get_template("report.html.jinja")
        .render(
            run=run,
            opening=opening(run, claims),
            leading=shown.pop(_leading_figure(run, captions)),
            verdicts=VERDICTS,
            papers=[rows for _, rows in claims.groupby("study", sort=False)],
            experiments=users.read_text(encoding="utf-8") if users.exists() else "",
            figures=shown.values(),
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
    )
    write_text(run_folder / "report.html", page)


def _leading_figure(run: RunFolder, captions: dict[str, Caption]) -> str:
    """A quick run has only its headline at full size, which the figure of seeds shows."""
    is_whole = "goodput_against_load" in captions and not run.select("load_curve").shrunk.any()
    return "goodput_against_load" if is_whole else "seeds"


def inline_figure(path: Path, caption: Caption) -> dict[str, object]:
    png = path.read_bytes()
    width_px = round(_SCREEN_SCALE * int.from_bytes(png[16:20], "big"))  # from the PNG's header
    return asdict(caption) | {"name": path.stem, "png": base64.b64encode(png).decode(), "width_px": width_px}
