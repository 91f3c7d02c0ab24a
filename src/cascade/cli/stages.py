"""`python -m cascade.cli.stages STAGE PATH...`: what the pipeline's rules run. Not a public command."""

import sys

from analysis.workflow.stages import run_stage
from cascade.cli.main import guarded

if __name__ == "__main__":
    sys.exit(guarded(lambda: run_stage(*sys.argv[1:])))
