rule match_load:
    """The matched operating points: where FCFS misses the set share of SLOs."""
    input:
        job_inputs(stored("points")),
    output:
        stored("points"),
    log:
        job_log("points"),
    params:
        job=job_file,
    resources:
        mem_mb=800,
        runtime=60,
    shell:
        RUN_JOB


rule sweep:
    """A batch of simulations."""
    input:
        job_inputs(stored("sweeps", "")),
    output:
        directory(stored("sweeps", "")),
    log:
        job_log("sweeps"),
    params:
        job=job_file,
    resources:
        mem_mb=800,
        runtime=60,
    shell:
        RUN_JOB


rule capacity:
    """The highest rate that each policy carries."""
    input:
        job_inputs(stored("capacities")),
    output:
        stored("capacities"),
    log:
        job_log("capacities"),
    params:
        job=job_file,
    resources:
        mem_mb=800,
        runtime=60,
    shell:
        RUN_JOB


rule compare_capacities:
    """The capacity of cascade_plus, and of the baselines that it is set against."""
    input:
        job_inputs(stored("contests")),
    output:
        stored("contests"),
    log:
        job_log("contests"),
    params:
        job=job_file,
    resources:
        mem_mb=800,
        runtime=120,
    shell:
        RUN_JOB


rule collect_comparisons:
    input:
        job_inputs("{folder}/beyond.csv"),
    output:
        "{folder}/beyond.csv",
    log:
        "{folder}/logs/beyond.log",
    params:
        job=job_file,
    resources:
        mem_mb=500,
        runtime=10,
    shell:
        RUN_JOB


rule characterize:
    """The data of Tables I to III, and of Figures 4 and 7."""
    input:
        job_inputs(stored("characteristics", "")),
    output:
        directory(stored("characteristics", "")),
    log:
        job_log("characteristics"),
    params:
        job=job_file,
    resources:
        mem_mb=1000,
        runtime=20,
    shell:
        RUN_JOB


rule metrics:
    """A row for every simulation of the run."""
    input:
        job_inputs("{folder}/metrics.csv"),
    output:
        "{folder}/metrics.csv",
        "{folder}/capacity.csv",
    log:
        "{folder}/logs/metrics.log",
    params:
        job=job_file,
    resources:
        mem_mb=500,
        runtime=10,
    shell:
        RUN_JOB
