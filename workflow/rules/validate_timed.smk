"""The simulator against real vLLM with modelled step times. As in validate.smk, it records only when asked to."""

TIMED = pipeline.timed_validation
RECORDS_TIMED = any(word in ("validate_timed", "timed_plan", "timed_runs") for word in sys.argv)
TIMED_FOLDER = TIMED.folder if RECORDS_TIMED or TIMED.is_complete() else Path(workflow.basedir, TIMED.committed)

if RECORDS_TIMED:

    rule timed_plan:
        """The trace, the step times and the loads, fixed before any run."""
        output:
            TIMED.plan,
        log:
            f"{RUN}/logs/timed_plan.log",
        params:
            job=job_file,
        resources:
            mem_mb=1500,
            runtime=20,
        shell:
            RUN_JOB

    rule timed_runs:
        """The runs that are missing, side by side. It takes every core to be left alone."""
        input:
            TIMED.plan,
        output:
            TIMED.recorded,
        log:
            f"{RUN}/logs/timed_runs.log",
        params:
            job=job_file,
        threads: CORES
        resources:
            mem_mb=2000 * TIMED.design.servers_at_once,
            runtime=180,
            live_engines=1,
        shell:
            f"OMP_NUM_THREADS=1 {RUN_JOB}"


rule timed_validation_figure:
    input:
        TIMED.recorded if RECORDS_TIMED else [],
        [] if RECORDS_TIMED else sorted(TIMED_FOLDER.glob("runs/*/summary.json")),
        f"{TIMED_FOLDER}/plan.json",
    output:
        reported(f"{OUT}/validation_timed.png", "Validation"),
        expand(f"{OUT}/validation_timed.{{kind}}", kind=["pdf", "csv", "json"]),
        captions=f"{RUN}/validation_timed_captions.json",
    log:
        f"{RUN}/logs/validation_timed.log",
    params:
        code=stage_code("validation_timed"),
    resources:
        mem_mb=900,
        runtime=20,
    shell:
        f"{STAGE} validation_timed {shlex.quote(str(TIMED_FOLDER))} {OUT} {{output.captions}}" + LOGGED


rule validate_timed:
    input:
        rules.timed_validation_figure.output,
