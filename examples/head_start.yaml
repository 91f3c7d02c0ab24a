# Does short_first.py beat the policies that it borrows from, as load grows and DRAM shrinks?
#
#   snakemake --cores 32 experiment_head_start --config run=mine hydra="experiment.files=[examples/head_start.yaml]"
#
# In ./conf/experiments it needs no --config, and joins `all`. See docs/experiments.md.
title: A head start for short prefills
description: One Llama-3-70B instance on the Coder stand-in, from light load to overload.
seeds: 3
grid:
  model: llama3_70b
  trace: coder
  cluster.instances: 1
  policy: [fcfs, edf_demote, cascade, short_first.py]
  load.speedup: [0.8, 0.9, 1.0, 1.1, 1.2]
  memory.dram_gb: [50, 500]

figures:
  head_start_violations:
    kind: line
    x: qps
    y: violation_rate
    column: memory.dram_gb
  head_start_tails:
    file: head_start_plot.py
    where: {memory.dram_gb: 500}
    caption: Demoting late requests meets more SLOs, and the demoted ones wait for it.
