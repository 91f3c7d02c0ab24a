"""Writes scored claims as JSON, Markdown and CSV."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from analysis.pipeline.run_folder import RunFolder
from analysis.report.markup import cell_text, markdown_table, markdown_text
from analysis.report.scoring import BEST_FIRST, NOT_RUN, TOLERANCE, Measured, Score, Span
from cascade.files import FORMAT_VERSION, write_json, write_text
from cascade.results.csvs import write_csv

VERDICTS = {
    "holds": f"within {TOLERANCE:.0%} of the paper's figure or range",
    "partly": "the same direction",
    "fails": "no effect, or the opposite one",
    "depends": "the seeds disagree, or the verdict changes across the range of one of our assumptions",
    "untestable": "the paper does not give its setting, or this run lacks it",
    NOT_RUN: "this run shrank what the claim needs",
}


class Scored(NamedTuple):
    """One paper's claims. No table or count mixes two papers."""

    study: str
    title: str
    about: str  # how they were scored
    source: str  # what our figures rest on
    at_paper_scale: bool
    scores: list[Score]


def write_scores(papers: Sequence[Scored], run: RunFolder, out: Path) -> None:
    """Write claims.json and claims.md into `out`, and claims.csv into the run's folder."""
    sections, tables = ["# The papers' claims"], []
    for paper in papers:
        rows = pd.DataFrame(map(_row, paper.scores))
        counts = Counter(rows.verdict)
        key = [
            f"- **{name}** ({counts[name]}): {meaning}" for name, meaning in VERDICTS.items() if counts[name]
        ]
        about = f"{paper.source} {paper.about}"
        table = markdown_table(rows.loc[:, rows.astype(bool).any()])
        sections += [f"## {paper.title}", markdown_text(about), "\n".join(key), table]
        tables.append(rows.assign(study=paper.study, title=paper.title, about=about))
    write_csv(run.path / "claims.csv", pd.concat(tables))
    write_json(out / "claims.json", [_entry(each, paper) for paper in papers for each in paper.scores])
    write_text(out / "claims.md", "\n\n".join(sections) + "\n")


def note(score: Score) -> str:
    """Say what the verdict needs."""
    return " ".join(f"{sentence[0].upper()}{sentence[1:]}." for sentence in _remarks(score))


def _remarks(score: Score) -> Iterator[str]:
    if score.verdict == "depends":
        yield f"on the mean at our defaults: {score.of_mean}"
    if score.seeds_disagree:
        counts = Counter(score.by_seed)
        yield f"the seeds disagree: {', '.join(f'{name} on {counts[name]}' for name in BEST_FIRST if counts[name])}"
    for other, keys in score.elsewhere.items():
        yield f"{other} at another {', '.join(keys)}"
    if score.needs_our_rules:
        yield "it needs our additions to Algorithm 1, chiefly demotion when the budget runs out"
    if score.beside:
        yield f"{score.beside[0]}: {_measured_text(score.beside[1])}"


def _row(score: Score) -> dict[str, str]:
    """A line of the table, for people to read."""
    literal = score.literal if score.literal and score.literal.ours else None
    return {
        "id": score.claim.id,
        "section": score.claim.section,
        "claim": score.claim.text,
        "paper": _expected_text(score.claim.expected[:2]),
        "ours": _measured_text(score.ours),
        "verdict": score.verdict,
        "as_printed": _measured_text(literal.ours) if literal else "",
        "verdict_as_printed": literal.verdict if literal else "",
        "point": score.claim.point,
        "note": note(score),
    }


def _entry(score: Score, paper: Scored) -> dict[str, Any]:
    """An entry of claims.json. The first release's keys come first, and `verdict` has only its five values."""
    is_run = score.verdict != NOT_RUN
    remark = note(score) if is_run else f"Not run: {VERDICTS[NOT_RUN]}."
    literal = score.literal and {"verdict": score.literal.verdict} | _figures(score.literal)
    return (
        {
            "id": score.claim.id,
            "claim": score.claim.text,
            "paper": _as_json(score.claim.expected[:2]),
            "ours": None,
            "verdict": score.verdict if is_run else "untestable",
            "operating_point": score.claim.point,
            "source": f"Paper: {score.claim.section}. Ours: {paper.source} {remark}".strip(),
            "format_version": FORMAT_VERSION,
            "study": paper.study,
            "at_paper_scale": paper.at_paper_scale,
            "not_run": not is_run,
        }
        | _figures(score)
        | {
            "verdict_at_defaults": score.at_defaults,
            "verdict_elsewhere": score.elsewhere,
            "cascade_literal": literal if is_run else None,
            "needs_our_rules": score.needs_our_rules,
        }
    )


def _figures(score: Score) -> dict[str, Any]:
    ours = score.ours
    interval = ours and ours.interval
    return {
        "ours": _as_json(ours and ours.mean),
        "interval": interval and [_rounded(end) for end in interval],
        "by_seed": [_as_json(each) for each in ours.by_seed] if ours else [],
        "verdict_by_seed": score.by_seed,
        "verdict_of_mean": score.of_mean,
    }


def _as_json(span: Span | None) -> object:
    """A number, or [low, high] with null for an open end."""
    if span is None:
        return None
    low, high = map(_rounded, span)
    return low if low == high else [low, high]


def _rounded(value: float) -> float | None:
    return float(f"{value:.6g}") if math.isfinite(value) else None


def _expected_text(span: Span) -> str:
    low, high = map(_number, span)
    if math.isinf(span[0]) or math.isinf(span[1]):
        return f"≤ {high}" if math.isinf(span[0]) else f"≥ {low}"
    return low if low == high else f"{low} to {high}"


def _measured_text(ours: Measured | None) -> str:
    if ours is None:
        return ""
    ends = (
        _number(mean) + (f" ± {_number(float(f'{half:.2g}'))}" if round(half, 4) > 0 else "")
        for mean, half in zip(ours.mean, ours.half_widths, strict=True)
    )
    return " to ".join(dict.fromkeys(ends))


def _number(value: float) -> str:
    return cell_text(round(value, 4))
