# Snakemake reads this unasked. The cap keeps `--cores 32` safe on a small machine, where it starts 32 jobs.
# On a large one, raise it: --resources mem_mb=32000
resources:
  mem_mb: 6000
rerun-incomplete: true
show-failed-logs: true
scheduler: greedy
