"""These two are MLflow's only writers, one after the other, since SQLite fails under many."""


rule track:
    input:
        METRICS,
    output:
        f"{RUN}/tracked_simulations.json",
    log:
        f"{RUN}/logs/track.log",
    resources:
        mem_mb=800,
    shell:
        f"{STAGE} track {RUN}" + LOGGED


rule track_overview:
    input:
        rules.track.output,
        rules.html_report.output,
    output:
        f"{RUN}/tracked_overview.json",
    log:
        f"{RUN}/logs/track_overview.log",
    resources:
        mem_mb=800,
    shell:
        f"{STAGE} track_overview {RUN} {OUT}" + LOGGED
