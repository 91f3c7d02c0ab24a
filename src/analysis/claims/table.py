"""claims.json and claims.md."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from analysis.claims import laar
from analysis.claims.catalogue import CLAIMS
from analysis.claims.evidence import Evidence
from analysis.claims.scoring import TOLERANCE, Claim, Span, measure, verdict
from analysis.markup import cell_text, markdown_table, markdown_text
from analysis.run_folder import RunFolder
from cascade.files import FORMAT_VERSION, write_json, write_text
from cascade.results.csvs import write_csv

VERDICTS = {
    "holds": f"within {TOLERANCE:.0%} of the paper's figure or range",
    "partly": "the same direction",
    "fails": "no effect, or the opposite one",
    "depends": "the verdict changes across the range of one of our assumptions",
    "untestable": "the paper does not give its setting, or this run lacks it",
}


class Score(NamedTuple):
    claim: Claim
    ours: Span | None
    verdict: str
    note: str


def score(claim: Claim, evidence: Evidence, alternatives: Sequence[tuple[str, Evidence]]) -> Score:
    ours = measure(claim, evidence)
    default = verdict(claim.expected, ours if claim.testable else None)
    if default == "untestable":
        return Score(claim, ours, default, "")
    changes: dict[str, set[str]] = {}
    for key, alternative in alternatives:
        other = verdict(claim.expected, measure(claim, alternative))
        if other not in (default, "untestable"):
            changes.setdefault(other, set()).add(key)
    if not changes:
        return Score(claim, ours, default, "")
    others = (f"{other} at another {', '.join(sorted(keys))}" for other, keys in sorted(changes.items()))
    return Score(claim, ours, "depends", f"{default} at our defaults; {'; '.join(others)}")


def as_rows(scores: Sequence[Score]) -> pd.DataFrame:
    """As people read them."""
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


def write_claims(run_folder: Path, out: Path) -> None:
    run = RunFolder(run_folder)
    evidence = Evidence.of(run)
    alternatives = list(evidence.alternatives())
    scores = [score(claim, evidence, alternatives) for claim in CLAIMS]
    scores += [score(claim, evidence, [])._replace(note=laar.source(evidence)) for claim in laar.CLAIMS]
    ours = {each.claim.point: run.source for each in scores} | {laar.POINT: "Routing is simulated."}
    entries = [
        {
            "id": each.claim.id,
            "claim": each.claim.text,
            "paper": _as_json(each.claim.expected[:2]),
            "ours": _as_json(each.ours),
            "verdict": each.verdict,
            "operating_point": each.claim.point,
            "source": f"Paper: {each.claim.section}. Ours: {ours[each.claim.point]} {each.note}".strip(),
            "format_version": FORMAT_VERSION,
        }
        for each in scores
    ]
    counts = Counter(each.verdict for each in scores)
    key = "\n".join(f"- **{name}** ({counts[name]}): {meaning}" for name, meaning in VERDICTS.items())
    rows = as_rows(scores)
    table = markdown_table(rows)
    write_csv(run_folder / "claims.csv", rows)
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
