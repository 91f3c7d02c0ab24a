"""Time to correct answer. `all` replays recorded answers; only `measure` and `live_retries` need servers."""

from analysis.pipeline.outputs import LAAR_FIGURES

LOOKUPS = pipeline.lookups


rule measure_model:
    """Resumes from the outcomes that it finds. It takes every core, so that its latencies are its own."""
    output:
        f"{LOOKUPS.folder}/{{model,[^/]+}}/done.log",
    log:
        f"{RUN}/logs/measure/{{model}}.log",
    params:
        job=job_file,
    threads: CORES
    resources:
        mem_mb=6000,
        runtime=480,
        gpu=gpus(pipeline.values["lookups"]),
        mem_mb_per_cpu=server_mb_per_cpu(pipeline.values["lookups"]),
        live_engines=1,
    shell:
        RUN_LIVE


rule measure:
    """The coefficients that `cascade route` takes as `fitted`."""
    input:
        LOOKUPS.measured,
    output:
        LOOKUPS.fitted,
    log:
        f"{RUN}/logs/measure.log",
    params:
        job=job_file,
    resources:
        mem_mb=600,
        runtime=10,
    shell:
        RUN_JOB


rule live_retries:
    output:
        LOOKUPS.recorded,
    log:
        f"{RUN}/logs/live_retries.log",
    params:
        job=job_file,
    threads: CORES
    resources:
        mem_mb=6000,
        runtime=240,
        gpu=gpus(pipeline.values["lookups"]),
        mem_mb_per_cpu=server_mb_per_cpu(pipeline.values["lookups"]),
        live_engines=1,
    shell:
        RUN_JOB


rule replay_retries:
    input:
        sorted(file for pattern in ("*/*.csv", "*/*.json") for file in LOOKUPS.measurements.glob(pattern)),
    output:
        LOOKUPS.replayed,
    log:
        f"{RUN}/logs/replay_retries.log",
    params:
        job=job_file,
    resources:
        mem_mb=900,
        runtime=30,
    shell:
        RUN_JOB


rule laar_figures:
    input:
        LOOKUPS.replayed,
    output:
        [reported(f"{OUT}/{name}.png", "LAAR") for name in LAAR_FIGURES],
        expand(f"{OUT}/{{name}}.{{kind}}", name=LAAR_FIGURES, kind=["pdf", "csv"]),
        f"{OUT}/laar_summary.json",
        f"{RUN}/ttca/captions.json",
    log:
        f"{RUN}/logs/laar_figures.log",
    params:
        code=stage_code("laar_figures"),
    resources:
        mem_mb=600,
        runtime=10,
    shell:
        f"{STAGE} laar_figures {RUN}/ttca {OUT}" + LOGGED
