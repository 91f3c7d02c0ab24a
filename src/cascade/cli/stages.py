"""`python -m cascade.cli.stages STAGE PATH...`: what the pipeline's rules run. Not a public command."""

import sys
from importlib import import_module
from pathlib import Path

from cascade.cli.main import guarded

# A stage is a function of paths, imported only when it runs.
STAGES = {
    "job": "analysis.pipeline.execute:execute",
    "figures": "analysis.figures.catalogue:write_figures",
    "extended_figures": "analysis.figures.catalogue:write_extended_figures",
    "beyond": "analysis.figures.beyond:write_beyond",
    "validation": "analysis.figures.validation:write_validation",
    "laar_figures": "analysis.figures.laar:write_laar_figures",
    "tables": "analysis.tables:write_tables",
    "claims": "analysis.claims.table:write_claims",
    "report": "analysis.report:write_report",
    "vidur": "cascade.cli.vidur_oracle:write_verdict",
    "track": "analysis.tracking.log:log_simulations",
    "track_overview": "analysis.tracking.log:log_overview",
}


def run_stage(stage: str, *paths: str) -> None:
    module, _, function = STAGES[stage].partition(":")
    getattr(import_module(module), function)(*map(Path, paths))


if __name__ == "__main__":
    sys.exit(guarded(lambda: run_stage(*sys.argv[1:])))
