rule fit_step_time:
    """The step-time model."""
    input:
        job_inputs(stored("step_times")),
    output:
        stored("step_times"),
    log:
        job_log("step_times"),
    params:
        job=job_file,
    resources:
        mem_mb=400,
    shell:
        RUN_JOB


rule fit_estimator:
    """The TTFT estimator and the guardband. The first of these also compiles the engine, before any sweep."""
    input:
        job_inputs(stored("estimators")),
    output:
        stored("estimators"),
    log:
        job_log("estimators"),
    params:
        job=job_file,
    resources:
        mem_mb=900,
    shell:
        RUN_JOB
