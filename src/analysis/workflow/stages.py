"""The steps that the pipeline's rules run, by name."""

from importlib import import_module
from pathlib import Path

from cascade.source import code_digest

# A stage is a function of paths, imported only when it runs.
STAGES = {
    "job": "analysis.workflow.execute:execute",
    "figures": "analysis.studies.cascade.figures.catalogue:write_figures",
    "extended_figures": "analysis.studies.cascade.figures.catalogue:write_extended_figures",
    "beyond": "analysis.studies.cascade.figures.plus:write_plus_figure",
    "validation": "analysis.validation.figure:write_validation",
    "validation_timed": "analysis.validation.timed.figure:write_timed_validation",
    "inferred": "analysis.studies.cascade.inferred.figure:write_inferred",
    "league": "analysis.studies.league.figure:write_league",
    "gpu_accuracy": "analysis.workflow.accuracy:write_accuracy",
    "laar_figures": "analysis.studies.laar.figures:write_laar_figures",
    "tables": "analysis.studies.cascade.tables:write_tables",
    "claims": "analysis.workflow.claims:write_claims",
    "report": "analysis.report.html:write_report",
    "gather": "analysis.report.section:gather",
    "vidur": "analysis.workflow.vidur_oracle:write_verdict",
    "dynamo": "analysis.workflow.dynamo_oracle:write_verdict",
    "track": "analysis.pipeline.tracking.log:log_simulations",
    "track_experiment": "analysis.pipeline.tracking.log:log_experiment",
    "track_overview": "analysis.pipeline.tracking.log:log_overview",
}


def run_stage(stage: str, *paths: str) -> None:
    module, _, function = STAGES[stage].partition(":")
    getattr(import_module(module), function)(*map(Path, paths))


def stage_code(stage: str) -> str:
    """Return a digest of the code that a stage runs. As one of a rule's `params`, it reruns the rule after an edit."""
    return code_digest(STAGES[stage].partition(":")[0])
