"""These read the run's folder. `code` reruns them when what they import is edited."""

OUT = pipeline.figures
METRICS = [f"{RUN}/metrics.csv", f"{RUN}/capacity.csv"]
DRAWN = [*FIGURES, *([PUBLIC_TRACES_FIGURE] if pipeline.has_public_traces else [])]


def reported(path, category):
    return report(path, caption="../report/result.rst", category=category, labels={"file": Path(path).name})


rule figures:
    input:
        METRICS,
        f"{RUN}/beyond.csv",
    output:
        [reported(f"{OUT}/{name}.png", "Figures") for name in DRAWN],
        expand(f"{OUT}/{{name}}.{{kind}}", name=DRAWN, kind=["pdf", "csv"]),
        f"{RUN}/captions.json",
    log:
        f"{RUN}/logs/figures.log",
    params:
        code=stage_code("figures"),
    resources:
        mem_mb=1500,
        runtime=30,
    shell:
        f"{STAGE} figures {RUN} {OUT}" + LOGGED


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
        rules.figures.output,
        rules.tables.output,
        rules.claims.output,
        f"{RUN}/ttca/captions.json",
        f"{RUN}/validation_captions.json",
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


rule extended_beyond:
    input:
        f"{RUN}/extended/beyond.csv",
    output:
        expand(f"{RUN}/extended/figures/{PLUS_FIGURE}.{{kind}}", kind=["png", "pdf", "csv"]),
    log:
        f"{RUN}/extended/logs/beyond_figure.log",
    params:
        code=stage_code("beyond"),
    resources:
        mem_mb=500,
        runtime=10,
    shell:
        f"{STAGE} beyond {RUN}/extended {RUN}/extended/figures" + LOGGED


rule extended_figures:
    input:
        f"{RUN}/extended/metrics.csv",
        f"{RUN}/extended/capacity.csv",
    output:
        expand(f"{RUN}/extended/figures/{{name}}.{{kind}}", name=EXTENDED_FIGURES, kind=["png", "pdf", "csv"]),
    log:
        f"{RUN}/extended/logs/figures.log",
    params:
        code=stage_code("extended_figures"),
    resources:
        mem_mb=1000,
        runtime=20,
    shell:
        f"{STAGE} extended_figures {RUN}/extended {RUN}/extended/figures" + LOGGED
