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
        runtime=10,
    shell:
        RUN_JOB


rule compile_engine:
    """Once, before anything simulates."""
    output:
        stored("engines"),
    log:
        job_log("engines"),
    params:
        job=job_file,
    priority: 1
    resources:
        mem_mb=1000,
        runtime=20,
    shell:
        RUN_JOB


rule fit_estimator:
    """The TTFT estimator and the guardband."""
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
        runtime=20,
    shell:
        RUN_JOB
