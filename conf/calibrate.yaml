defaults:
  - config
  - override trace: synthetic  # its length_range and prefix keys fill in what a result leaves unsaid
  - override preset: vllm
  - _self_

results: null  # a benchmark's result, or a folder of them
out: results/calibrate
