# @package _global_
# The whole DAG at the least size that still runs every stage. The tests use it.
defaults: [quick, _self_]

trace:
  fraction: 0.01

experiment:
  models: [qwen25_72b]
  traces: [coder, mixed, mooncake]
  seeds: 2
  headline: {fraction: null, seeds: null}
  load_curve: {speedups: [2.0]}
  load_qps: [32, 48]
  beyond: {token_budgets: [512]}

retries:
  requests: 1
  max_attempts: 4
  resamples: 100
  open_loop: {loads: [0.9], requests: 1, policies: [cascade]}
