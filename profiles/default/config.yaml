# Snakemake reads this unasked. The cap keeps `--cores 32` safe on a small machine, where it starts 32 jobs.
# On a large one, raise it: --resources mem_mb=32000
resources:
  mem_mb: 6000
  live_engines: 1  # so that timed runs keep their order, and do not disturb each other
nolock: true       # the Snakefile takes a lock of its own, which a kill releases
rerun-incomplete: true
show-failed-logs: true
scheduler: greedy
