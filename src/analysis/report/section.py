"""An experiment's section of the report: its figures, and a table of its results."""

import base64
from collections.abc import Mapping
from pathlib import Path

from analysis.report.captions import Caption, read_captions
from cascade.files import write_json, write_text

_METRICS = ("violation_rate", "goodput_tok_s", "goodput_ratio", "ttft_p50_s", "ttft_p99_s", "tpot_p50_s")
# In a closed loop a slow policy lowers its own load, which only these show.
_CLOSED_LOOP = ("throughput_tok_s", "session_mean_s")
_CAPACITY = ("qps", "capacity_ratio", "violation_rate", "ttft_p99_s")


def write_section(path: Path, name: str, title: str, description: str, figures: Mapping[Path, Path]) -> None:
    """Write it from the tables beside `path`. `figures` maps each PNG to the file of its caption."""
    # Imported here, since `gather` needs none of them.
    from jinja2 import Environment, PackageLoader, StrictUndefined

    from analysis.pipeline.run_folder import read_rows, source_of, varying
    from analysis.report.markup import cell_text
    from analysis.report.seeds import mean_over_seeds

    rows = read_rows(path.parent)
    keys = varying(rows) or ["policy"]
    results = list(_CAPACITY if "rule" in rows else _METRICS)
    if "concurrency" in rows and rows.concurrency.notna().any():
        results += [column for column in _CLOSED_LOOP if column in rows]
    table = mean_over_seeds(rows[[*keys, *results]], keys)[[*keys, "seeds", *results]]
    environment = Environment(
        loader=PackageLoader("analysis.report", "."), autoescape=True, undefined=StrictUndefined
    )
    environment.filters["cell"] = cell_text
    page = environment.get_template("section.html.jinja").render(
        name=name,
        title=title,
        description=description,
        source=source_of(rows),
        figures=[
            (png.stem, read_captions(captions)[png.stem], base64.b64encode(png.read_bytes()).decode())
            for png, captions in figures.items()
        ],
        table=table.dropna(axis="columns", how="all"),
    )
    write_text(path, page.encode("ascii", "xmlcharrefreplace").decode())  # by itself it declares no encoding


def gather(run_folder: Path, *files: Path) -> None:
    """Join files of captions into captions.json, and sections into experiments.html."""
    captions: dict[str, Caption] = {}
    for file in files:
        captions |= read_captions(file) if file.suffix == ".json" else {}
    write_json(run_folder / "captions.json", captions)
    sections = [file.read_text(encoding="utf-8") for file in files if file.suffix == ".html"]
    write_text(run_folder / "experiments.html", "\n".join(sections))
