"""Runs the jobs of a pipeline or a store in this process, which is quicker than Snakemake for a small target."""

from pathlib import Path


def build(pipeline, output):
    for needed in pipeline.jobs[output].inputs():
        if not Path(needed).exists():
            build(pipeline, needed)
    pipeline.jobs[output].run()
