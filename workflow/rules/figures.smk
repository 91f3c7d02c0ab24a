"""Each figure of an experiment is a job of its own. The rest read the run's folder.

`code` reruns a rule when what it imports is edited.
"""

OUT = pipeline.figures
METRICS = [f"{RUN}/metrics.csv", f"{RUN}/capacity.csv"]
DRAWN = pipeline.study.figures
PAPERS = [job for job in DRAWN.values() if job.experiments[0] not in pipeline.own_experiments]
ORDER = [*FIGURES, PUBLIC_TRACES_FIGURE, *FLEET_FIGURES]
PAPERS.sort(key=lambda job: ORDER.index(job.name) if job.name in ORDER else len(ORDER))
# The report shows the figures of these files, in this order. A rule that draws a figure adds its own.
CAPTIONS = [job.captions for job in PAPERS]


def reported(path, category):
    return report(path, caption="../report/result.rst", category=category, labels={"file": Path(path).name})


rule figure:
    """Any one figure, such as paper_figures/fig14_load.pdf."""
    input:
        job_inputs(f"{OUT}/{{figure}}.png"),
    output:
        reported(f"{OUT}/{{figure}}.png", "Figures"),
        multiext(f"{OUT}/{{figure}}", ".pdf", ".csv"),
        f"{RUN}/captions/{{figure}}.json",
    wildcard_constraints:
        figure="|".join(DRAWN),
    log:
        f"{RUN}/logs/figures/{{figure}}.log",
    params:
        job=job_file,
    resources:
        mem_mb=600,
        runtime=10,
    shell:
        RUN_JOB


use rule figure as extended_figure with:
    input:
        job_inputs(f"{RUN}/extended/figures/{{figure}}.png"),
    output:
        multiext(f"{RUN}/extended/figures/{{figure}}", ".png", ".pdf", ".csv"),
        f"{RUN}/extended/captions/{{figure}}.json",
    log:
        f"{RUN}/extended/logs/{{figure}}.log",


rule figures:
    input:
        expand(f"{OUT}/{{name}}.{{kind}}", name=DRAWN, kind=["png", "pdf", "csv"]),


rule extended_figures:
    input:
        expand(f"{RUN}/extended/figures/{{name}}.{{kind}}", name=pipeline.extended.figures, kind=["png", "pdf", "csv"]),


rule extended_beyond:
    input:
        multiext(f"{RUN}/extended/figures/beyond_capacity", ".png", ".pdf", ".csv"),


rule section:
    """An experiment's part of the report, which is also a page by itself."""
    input:
        job_inputs("{folder}/section.html"),
    output:
        "{folder}/section.html",
    log:
        "{folder}/logs/section.log",
    params:
        job=job_file,
    resources:
        mem_mb=400,
        runtime=10,
    shell:
        RUN_JOB


rule gather:
    """All captions in one file, and the sections of the user's own experiments in another."""
    input:
        lambda _: CAPTIONS,
        [pipeline.study.sections[name] for name in pipeline.own_experiments],
    output:
        f"{RUN}/captions.json",
        f"{RUN}/experiments.html",
    log:
        f"{RUN}/logs/gather.log",
    params:
        code=stage_code("gather"),
    resources:
        mem_mb=300,
        runtime=10,
    shell:
        f"{STAGE} gather {RUN} {{input}}" + LOGGED


rule tables:
    input:
        METRICS,
    output:
        [reported(f"{OUT}/{name}.csv", "Tables") for name in TABLES],
        expand(f"{OUT}/{{name}}.{{kind}}", name=TABLES, kind=["md", "tex"]),
    log:
        f"{RUN}/logs/tables.log",
    params:
        code=stage_code("tables"),
    resources:
        mem_mb=400,
        runtime=10,
    shell:
        f"{STAGE} tables {RUN} {OUT}" + LOGGED


rule claims:
    input:
        METRICS,
        pipeline.lookups.replayed,
    output:
        reported(f"{OUT}/claims.md", "Claims"),
        f"{OUT}/claims.json",
        f"{RUN}/claims.csv",
    log:
        f"{RUN}/logs/claims.log",
    params:
        code=stage_code("claims"),
    resources:
        mem_mb=1000,
        runtime=20,
    shell:
        f"{STAGE} claims {RUN} {OUT}" + LOGGED


rule html_report:
    input:
        METRICS,
        rules.figures.input,
        rules.gather.output,
        rules.tables.output,
        rules.claims.output,
        f"{RUN}/ttca/captions.json",
        f"{RUN}/validation_captions.json",
        f"{RUN}/validation_timed_captions.json",
    output:
        reported(f"{RUN}/report.html", "Claims"),
    log:
        f"{RUN}/logs/report.log",
    params:
        code=stage_code("report"),
    resources:
        mem_mb=400,
        runtime=10,
    shell:
        f"{STAGE} report {RUN} {OUT}" + LOGGED
