"""The simulator against published measurements of real GPUs. CASCADE_GPU_RESULTS names a folder with more."""

GPU_RESULTS = Path(os.environ.get("CASCADE_GPU_RESULTS") or "data/gpu").expanduser() / "points.csv"


rule gpu_accuracy:
    input:
        # A folder that the user names must be there.
        others=[GPU_RESULTS] if os.environ.get("CASCADE_GPU_RESULTS") or GPU_RESULTS.exists() else [],
        engine=[output for output in pipeline.jobs if output.startswith(f"{STORE}/engines/")],
    output:
        reported(f"{OUT}/gpu_accuracy.png", "Validation"),
        expand(f"{OUT}/gpu_accuracy.{{kind}}", kind=["pdf", "csv", "json"]),
        f"{RUN}/gpu_accuracy_points.csv",
        captions=f"{RUN}/gpu_accuracy_captions.json",
    log:
        f"{RUN}/logs/gpu_accuracy.log",
    params:
        code=stage_code("gpu_accuracy"),
    priority: 1  # the longest job
    resources:
        mem_mb=2500,
        runtime=30,
    shell:
        f"{STAGE} gpu_accuracy {RUN} {OUT} {{input.others:q}}" + LOGGED


if pipeline.values["gpu_accuracy"]:
    CAPTIONS.append(rules.gpu_accuracy.output.captions)
