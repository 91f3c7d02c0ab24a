"""Scores the catalogue on a run: over its seeds, under our other assumptions, and for Algorithm 1 as printed."""

from analysis.pipeline.run_folder import RunFolder
from analysis.report.claims import Scored
from analysis.report.scoring import score
from analysis.report.seeds import CONFIDENCE
from analysis.studies.cascade.claims.catalogue import CLAIMS
from analysis.studies.cascade.claims.evidence import LITERAL, Evidence, alternatives


def score_cascade(run: RunFolder) -> Scored:
    seeds, printed = ([Evidence.of(run, seed, name) for seed in run.seeds] for name in ("cascade", LITERAL))
    others = list(alternatives(seeds))
    scores = [
        score(claim, seeds, others)._replace(
            literal=score(claim, printed) if "Cascade" in claim.text else None
        )
        for claim in CLAIMS
    ]
    means = f"the mean over {len(seeds)} seeds, with its {CONFIDENCE:.0%} interval"
    keys = ", ".join(dict.fromkeys(key for key, _ in others))
    varied = (
        f"Claims on Mixed at the paper's instance counts and rate are scored again under other values of {keys}."
        if others
        else "Our assumptions were not varied at full size, so a full run may find that more verdicts depend on them."
    )
    about = (
        f"A figure of ours is {means if len(seeds) > 1 else 'that of one seed'}. A claim on Cascade is also scored "
        f"at our defaults for Algorithm 1 as printed ({LITERAL}), which demotes only on arrival. {varied}"
    )
    return Scored("cascade", "Cascade", about, run.source, True, scores)
