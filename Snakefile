"""traces → profile → fit → sweep → metrics → figures, claims and report → MLflow.

snakemake --cores 32 all
snakemake --cores 32 all --config run=NAME hydra="KEY=VALUE ..."
"""

import shlex
import sys

from analysis.pipeline.claim import claim_store, discard_damaged
from analysis.pipeline.outputs import BEYOND_FIGURE, EXTENDED_FIGURES, FIGURES, PUBLIC_TRACES_FIGURE, TABLES
from analysis.pipeline.store import STORE
from cascade.cli.pipeline import Pipeline
from cascade.errors import InputError
from cascade.files import source_digest

try:
    pipeline = Pipeline(config)
except InputError as error:
    sys.exit(f"error: {error}")

RUN = pipeline.folder
PYTHON = shlex.quote(sys.executable)

if workflow.is_main_process and not workflow.output_settings.dryrun:
    claim_store()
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
include: "workflow/rules/ttca.smk"
include: "workflow/rules/validate.smk"
include: "workflow/rules/oracles.smk"
include: "workflow/rules/track.smk"


rule all:
    default_target: True
    input:
        rules.figures.output,
        rules.laar_figures.output,
        rules.validation_figure.output,
        rules.tables.output,
        rules.claims.output,
        rules.html_report.output,
        rules.track_overview.output,


rule extended:
    input:
        rules.extended_figures.output,
        rules.extended_beyond.output,
