"""These are MLflow's only writers. They take turns, since SQLite fails under many.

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


rule track_experiment:
    input:
        "{folder}/section.html",
        "{folder}/metrics.csv",
        "{folder}/capacity.csv",
        figures=lambda wildcards: list(pipeline.jobs[f"{wildcards.folder}/section.html"].figures),
    output:
        "{folder}/tracked_simulations.json",
    wildcard_constraints:
        folder=re.escape(str(RUN)) + r"/experiments/\w+",
    log:
        "{folder}/logs/track.log",
    localrule: True
    resources:
        mem_mb=800,
        runtime=20,
    shell:
        f"{STAGE} track_experiment {{wildcards.folder}} {{input.figures}}" + LOGGED


for name in pipeline.study.sections:

    rule:
        """One experiment by itself: its table, its figures, its section and its MLflow runs."""
        name:
            f"experiment_{name}"
        input:
            f"{RUN}/experiments/{name}/tracked_simulations.json",
            f"{RUN}/experiments/{name}/section.html",
            expand(
                f"{OUT}/{{figure}}.{{kind}}",
                figure=[figure for figure, job in DRAWN.items() if job.experiments[0] == name],
                kind=["png", "pdf", "csv"],
            ),
