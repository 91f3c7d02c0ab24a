"""The `inferred` operating point. Its rules exist only in a run that has it: see conf/inferred.yaml."""

INFERRED = pipeline.inferred

if INFERRED:

    rule infer_point:
        """Fits what the paper leaves unknown to its FCFS figures, and then runs the other policies there."""
        input:
            job_inputs(stored("inferred")),
        output:
            stored("inferred"),
        log:
            job_log("inferred"),
        params:
            job=job_file,
        resources:
            mem_mb=900,
            runtime=60,
        shell:
            RUN_JOB

    rule inferred:
        input:
            INFERRED.found,
        output:
            reported(f"{OUT}/inferred.png", "Figures"),
            expand(f"{OUT}/inferred.{{kind}}", kind=["pdf", "csv", "json"]),
            captions=f"{RUN}/inferred_captions.json",
        log:
            f"{RUN}/logs/inferred.log",
        params:
            code=stage_code("inferred"),
        resources:
            mem_mb=500,
            runtime=10,
        shell:
            f"{STAGE} inferred {{input}} {OUT} {{output.captions}}" + LOGGED

    rule extended_inferred:
        input:
            INFERRED.extended,
        output:
            expand(f"{RUN}/extended/figures/inferred.{{kind}}", kind=["png", "pdf", "csv", "json"]),
            captions=f"{RUN}/extended/inferred_captions.json",
        log:
            f"{RUN}/extended/logs/inferred.log",
        params:
            code=stage_code("inferred"),
        resources:
            mem_mb=500,
            runtime=10,
        shell:
            f"{STAGE} inferred {{input}} {RUN}/extended/figures {{output.captions}}" + LOGGED

    CAPTIONS.append(f"{RUN}/inferred_captions.json")
