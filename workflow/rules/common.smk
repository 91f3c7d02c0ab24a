"""Most rules run a job that Pipeline has planned, and is found again by its output."""

import os
import re

STAGE = PYTHON + " -m cascade.cli.stages"
SERVER_MB_PER_GPU = 32_000  # assumed: a worker, the weights on their way in, and the compilers
LOGGED = " > {log} 2>&1"
RUN_JOB = STAGE + " job {params.job}" + LOGGED
CORES = workflow.resource_settings.cores or 1  # `--report` and `--dag` are given none
# Snakemake would give a CPU engine a thread for each of --cores, even past the machine's own.
RUN_LIVE = f"OMP_NUM_THREADS={min(CORES, os.cpu_count())} {RUN_JOB}"


wildcard_constraints:
    job=r"[A-Za-z0-9_-]+",
    folder=re.escape(str(RUN)) + r"(/extended|/experiments/\w+)?",


def stored(stage, suffix=".json"):
    return f"{STORE}/{stage}/{{job}}{suffix}"


def job_log(stage):
    return f"{STORE}/logs/{stage}/{{job}}.log"


def job_inputs(pattern):
    return lambda wildcards: pipeline.inputs(pattern.format(**wildcards))


def job_file(wildcards, output):
    return pipeline.job_file(str(output[0]))


def gpus(settings):
    """What the largest server among these settings needs: the product of its kinds of parallelism."""
    count = 1
    for kind, short in (("tensor", "tp"), ("pipeline", "pp"), ("data", "dp"), ("prefill.context", "pcp")):
        sizes = re.findall(rf"(?:--{kind}.parallel.size|-{short})\W+(\d+)", str(settings))
        count *= max(map(int, [1, *sizes]))
    return count


def server_mb_per_cpu(settings):
    """A GPU server's memory on Slurm. It wins there over `mem_mb`, which the profiles cap for small machines."""
    return lambda wildcards, threads: SERVER_MB_PER_GPU * gpus(settings) // threads
