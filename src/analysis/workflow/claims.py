"""The stage that scores both papers' claims on a run."""

from pathlib import Path

from analysis.pipeline.run_folder import RunFolder
from analysis.report.claims import write_scores
from analysis.report.scoring import score
from analysis.studies.cascade.claims.catalogue import CLAIMS
from analysis.studies.cascade.claims.evidence import Evidence
from analysis.studies.laar import claims as laar
from analysis.studies.laar.results import read_results


def write_claims(run_folder: Path, out: Path) -> None:
    run, replayed = RunFolder(run_folder), read_results(run_folder / "ttca")
    evidence = Evidence.of(run)
    alternatives = list(evidence.alternatives())
    scores = [score(claim, evidence, alternatives) for claim in CLAIMS]
    scores += [score(claim, replayed, [])._replace(note=laar.source(replayed)) for claim in laar.CLAIMS]
    sources = {claim.point: run.source for claim in CLAIMS} | {laar.POINT: "Routing is simulated."}
    write_scores(scores, sources, run, out)
