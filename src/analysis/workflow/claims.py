"""The stage that scores both papers' claims on a run."""

from pathlib import Path

from analysis.pipeline.run_folder import RunFolder
from analysis.report.claims import write_scores
from analysis.studies.cascade.claims.scored import score_cascade
from analysis.studies.laar.claims import score_laar
from analysis.studies.laar.results import read_results


def write_claims(run_folder: Path, out: Path) -> None:
    run = RunFolder(run_folder)
    write_scores([score_cascade(run), score_laar(read_results(run_folder / "ttca"))], run, out)
