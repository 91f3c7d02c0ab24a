rule trace:
    """A workload in the one trace form, from real files where they are present and else from the stand-in."""
    input:
        job_inputs(stored("traces", ".npz")),
    output:
        stored("traces", ".npz"),
    log:
        job_log("traces"),
    params:
        job=job_file,
    resources:
        mem_mb=700,
        runtime=20,
    shell:
        RUN_JOB


rule fetch:
    """Download the public traces. No other rule depends on this one, so it runs only when asked for."""
    localrule: True
    params:
        overrides=config.get("fetch", "").split(),
    resources:
        mem_mb=300,
        runtime=120,
    shell:
        PYTHON + " -m cascade fetch {params.overrides:q}"
