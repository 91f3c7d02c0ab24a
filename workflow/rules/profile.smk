rule profile:
    """Step times sampled from NVIDIA's kernel measurements."""
    input:
        job_inputs(stored("profiles")),
    output:
        stored("profiles"),
    log:
        job_log("profiles"),
    params:
        job=job_file,
    resources:
        mem_mb=1200,
        runtime=30,
    shell:
        RUN_JOB
