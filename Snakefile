"""traces → profile → fit → sweep → metrics → figures, claims and report → MLflow.

snakemake --cores 32 all
snakemake --cores 32 all --config run=NAME hydra="KEY=VALUE ..."
snakemake --cores 32 paper_figures/fig14_load.pdf
snakemake --cores 32 experiment_NAME
"""

import shlex
import sys

from analysis.pipeline.outputs import FIGURES, FLEET_FIGURES, PUBLIC_TRACES_FIGURE, TABLES
from analysis.pipeline.paths import STORE
from analysis.pipeline.upkeep import discard_damaged, lock_store
from analysis.workflow.pipeline import Pipeline
from analysis.workflow.stages import stage_code
from cascade.errors import InputError

try:
    pipeline = Pipeline(config)
except InputError as error:
    sys.exit(f"error: {error}")

RUN = pipeline.folder
PYTHON = shlex.quote(sys.executable)

if workflow.is_main_process and not workflow.output_settings.dryrun:
    lock_store()
    discard_damaged(RUN)


report: "workflow/report/workflow.rst"


onstart:
    pipeline.prepare()


include: "workflow/rules/common.smk"
include: "workflow/rules/traces.smk"
include: "workflow/rules/profile.smk"
include: "workflow/rules/fit.smk"
include: "workflow/rules/simulate.smk"
include: "workflow/rules/figures.smk"
include: "workflow/rules/inferred.smk"
include: "workflow/rules/league.smk"
include: "workflow/rules/ttca.smk"
include: "workflow/rules/validate.smk"
include: "workflow/rules/validate_timed.smk"
include: "workflow/rules/accuracy.smk"
include: "workflow/rules/oracles.smk"
include: "workflow/rules/track.smk"


rule all:
    default_target: True
    input:
        rules.figures.input,
        rules.laar_figures.output,
        rules.validation_figure.output,
        rules.timed_validation_figure.output,
        rules.tables.output,
        rules.claims.output,
        rules.html_report.output,
        rules.track_overview.output,


rule extended:
    input:
        f"{RUN}/extended/metrics.csv",
        rules.extended_figures.input,
        rules.extended_inferred.output if INFERRED else [],
        rules.extended_league.output if LEAGUE else [],
