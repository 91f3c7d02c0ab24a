"""These two are MLflow's only writers, one after the other, since SQLite fails under many.

On a cluster they stay on the submitting node, as SQLite cannot be shared between machines.
"""


rule track:
    input:
        METRICS,
    output:
        f"{RUN}/tracked_simulations.json",
    log:
        f"{RUN}/logs/track.log",
    localrule: True
    resources:
        mem_mb=800,
        runtime=60,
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
    localrule: True
    resources:
        mem_mb=800,
        runtime=20,
    shell:
        f"{STAGE} track_overview {RUN} {OUT}" + LOGGED
