"""The simulator against a live engine. Its rules exist only when asked for, so nothing else needs vLLM."""

VALIDATION = pipeline.validation
# Snakemake has not read its targets yet. A cluster's job is given the name of its rule instead.
LIVE = VALIDATION.live or any(word == "validate" or re.match("live_(profile|plan|run)", word) for word in sys.argv)
FRESH = LIVE or VALIDATION.is_complete()
MEASURED = VALIDATION.folder if FRESH else Path(workflow.basedir, VALIDATION.committed)

if LIVE:
    GPUS = gpus(pipeline.values["validate"])

    rule live_profile:
        """Step times and transfers, measured. Like each live run, it takes every core to be left alone."""
        output:
            f"{MEASURED}/profile.json",
        log:
            f"{RUN}/logs/live_profile.log",
        params:
            job=job_file,
        threads: CORES
        resources:
            mem_mb=4000,
            runtime=60,
            gpu=GPUS,
            mem_mb_per_cpu=server_mb_per_cpu(pipeline.values["validate"]),
            live_engines=1,
        shell:
            RUN_LIVE

    rule live_plan:
        """The fits and the loads, fixed before any run."""
        input:
            rules.live_profile.output,
        output:
            f"{MEASURED}/plan.json",
        log:
            f"{RUN}/logs/live_plan.log",
        params:
            job=job_file,
        resources:
            mem_mb=1000,
            runtime=20,
        shell:
            RUN_JOB

    for trial, summary in enumerate(VALIDATION.summaries):

        rule:
            name:
                f"live_run_{Path(summary).parent.name.replace('-', '_')}"
            input:
                rules.live_plan.output,
            output:
                summary,
            log:
                f"{RUN}/logs/live_run/{Path(summary).parent.name}.log",
            params:
                job=job_file,
            priority: len(VALIDATION.summaries) - trial  # the order is part of the design
            threads: CORES
            resources:
                mem_mb=4000,
                runtime=60,
                gpu=GPUS,
                mem_mb_per_cpu=server_mb_per_cpu(pipeline.values["validate"]),
                live_engines=1,
            shell:
                RUN_LIVE


rule validation_figure:
    input:
        VALIDATION.summaries if FRESH else sorted(MEASURED.glob("runs/*/summary.json")),
        f"{MEASURED}/plan.json",
    output:
        reported(f"{OUT}/validation.png", "Validation"),
        expand(f"{OUT}/validation.{{kind}}", kind=["pdf", "csv", "json"]),
        captions=f"{RUN}/validation_captions.json",
    log:
        f"{RUN}/logs/validation.log",
    params:
        code=stage_code("validation"),
    resources:
        mem_mb=900,
        runtime=20,
    shell:
        f"{STAGE} validation {shlex.quote(str(MEASURED))} {OUT} {{output.captions}}" + LOGGED


rule validate:
    input:
        rules.validation_figure.output,
