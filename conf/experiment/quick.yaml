# @package _global_
# The headline at full size. All else is from the first six minutes of each trace, on one seed,
# with coarser searches and fewer variants.
defaults: [paper@experiment, _self_]

gpu_accuracy: false

trace:
  fraction: 0.05

experiment:
  seeds: 1
  headline: {fraction: 1.0, seeds: 5}
  capacity: {tolerance: 0.04}
  beyond: {seeds: [1], token_budgets: [2048]}
  sensitivity:
    policy: {guardband: [1.0], estimate_noise: [1.0], reserved_share: [0.0, 0.2]}
    memory: {dram_gb_s: [50], dram_gb: [125], nvme_gb: [0]}
    engine: {token_budget: [], async_scheduling: []}
    hardware: {step_overhead_ms: [], calibration: []}

retries:
  open_loop: {loads: [0.5, 0.9], sequences: 1, requests: 100}
