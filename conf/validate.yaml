# The simulator against a live engine. The study's own model, trace and policy keys do not reach it.
defaults:
  - live_engine@profile
  - _self_

live: false                                  # whether `all` measures afresh, as `validate` always does
measurements: data/measurements/smollm2_cpu  # what is drawn when a run has measured nothing

trace: {name: mixed, requests: 200, input_scale: 0.05, output_scale: 0.0125}
policies: [fcfs, edf, sjf, cascade]
low_load: 0.7                                # times FCFS's simulated capacity
high_load: 1.3

throttled:                                   # at the high load, with little memory and a slow disk
  policies: [fcfs_prefetch, cascade]
  hbm_tokens: 1280
  dram_gb: 0.04
  nvme_gb_s: 0.004
