"""Runs a pipeline's jobs in this process, which is quicker than Snakemake for a small target."""

from pathlib import Path


def build(pipeline, output):
    for needed in pipeline.inputs(output):
        if not Path(needed).exists():
            build(pipeline, needed)
    pipeline.jobs[output].run()
