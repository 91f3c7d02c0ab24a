rule track:
    """Log the run to MLflow. It is the database's only writer, since SQLite fails under many."""
    input:
        METRICS,
        rules.html_report.output,
    output:
        f"{RUN}/tracked.json",
    log:
        f"{RUN}/logs/track.log",
    resources:
        mem_mb=800,
    shell:
        f"{STAGE} track {RUN} {OUT}" + LOGGED
