"""Writes scored claims as JSON, Markdown and CSV."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from analysis.pipeline.run_folder import RunFolder
from analysis.report.markup import cell_text, markdown_table, markdown_text
from analysis.report.scoring import TOLERANCE, Score, Span
from cascade.files import FORMAT_VERSION, write_json, write_text
from cascade.results.csvs import write_csv

VERDICTS = {
    "holds": f"within {TOLERANCE:.0%} of the paper's figure or range",
    "partly": "the same direction",
    "fails": "no effect, or the opposite one",
    "depends": "the verdict changes across the range of one of our assumptions",
    "untestable": "the paper does not give its setting, or this run lacks it",
}


def as_rows(scores: Sequence[Score]) -> pd.DataFrame:
    """Return the scores as a table of text, for people to read."""
    return pd.DataFrame(
        {
            "id": each.claim.id,
            "section": each.claim.section,
            "claim": each.claim.text,
            "paper": _as_text(each.claim.expected[:2]),
            "ours": _as_text(each.ours),
            "verdict": each.verdict,
            "point": each.claim.point,
            "note": each.note,
        }
        for each in scores
    )


def write_scores(scores: Sequence[Score], sources: Mapping[str, str], run: RunFolder, out: Path) -> None:
    """Write claims.json and claims.md into `out`, and claims.csv into the run's folder.

    `sources` says what our figures rest on, for each claim's `point`.
    """
    entries = [
        {
            "id": each.claim.id,
            "claim": each.claim.text,
            "paper": _as_json(each.claim.expected[:2]),
            "ours": _as_json(each.ours),
            "verdict": each.verdict,
            "operating_point": each.claim.point,
            "source": f"Paper: {each.claim.section}. Ours: {sources[each.claim.point]} {each.note}".strip(),
            "format_version": FORMAT_VERSION,
        }
        for each in scores
    ]
    counts = Counter(each.verdict for each in scores)
    key = "\n".join(f"- **{name}** ({counts[name]}): {meaning}" for name, meaning in VERDICTS.items())
    rows = as_rows(scores)
    table = markdown_table(rows)
    write_csv(run.path / "claims.csv", rows)
    write_json(out / "claims.json", entries)
    write_text(
        out / "claims.md",
        f"# The papers' claims\n\n{markdown_text(run.source)}\n\n{key}\n\n{table}\n",
    )


def _as_json(span: Span | None) -> object:
    """A number, or [low, high] with null for an open end."""
    if span is None:
        return None
    low, high = (float(f"{end:.6g}") if math.isfinite(end) else None for end in span)
    return low if low == high else [low, high]


def _as_text(span: Span | None) -> str:
    if span is None:
        return ""
    low, high = (cell_text(round(end, 4)) for end in span)
    if math.isinf(span[0]) or math.isinf(span[1]):
        return f"≤ {high}" if math.isinf(span[0]) else f"≥ {low}"
    return low if low == high else f"{low} to {high}"
