# The search for a setting at which FCFS misses what the Cascade paper's does: see docs/inferred.md.
enabled: true            # a run with other settings than the paper's has it only if it names one of these keys
models: [llama3_70b, llama3_405b]
violation_rate: 0.6      # the middle of the 50 to 70% that the paper's FCFS misses
tolerance: 0.025
seeds: 5
policies: [edf, sjf, cascade_literal, cascade]  # predicted after the fit, which sees FCFS alone

# Each moves one key from `start`. It is plausible as far as `limit`, and searched as far as `farthest`.
# `table3` is the scale that Table III implies, as a mean over the classes; `table3_most` is the largest of them.
unknowns:
  mixed_step:
    label: Table III's times, slower mixed steps
    given: {prefill_scale: table3, decode_scale: table3}
    key: mixed_share
    start: 0
    limit: 1
    farthest: 2
    yardstick: Table III times lone requests only. At 1, a step costs its prefill and its decodes added up
  table3_prefill:
    label: Table III's decodes, slower prefills
    given: {decode_scale: table3}
    key: prefill_scale
    start: 1
    limit: table3_most
    farthest: 3
    yardstick: The slowest prefill that any of Table III's classes implies
  steps:
    label: Slower steps
    key: step_scale
    start: 1
    limit: 1.3
    farthest: 3
    yardstick: Real servers against kernel times
  prefill:
    label: Slower prefills
    key: prefill_scale
    start: 1
    limit: table3_most
    farthest: 5
    yardstick: The slowest prefill that any of Table III's classes implies
  decode:
    label: Slower decodes
    key: decode_scale
    start: 1
    limit: table3
    farthest: 8
    yardstick: The decode time that Table III implies
  nvme_speed:
    label: Slower NVMe
    key: memory.nvme_gb_s
    start: 14
    limit: 3
    farthest: 0.1
    yardstick: One PCIe 3.0 drive, where a tray has four faster ones
  dram_speed:
    label: Slower DRAM link
    key: memory.dram_gb_s
    start: 200
    limit: 25
    farthest: 0.25
    yardstick: One PCIe 4.0 x16 link, where each of a tray's two NVLink-C2C links carries 900 GB/s both ways
  latency:
    label: Transfer latency
    key: memory.dram_latency_ms
    start: 0.1
    limit: 10
    farthest: 3000
    yardstick: Assumed, at 100 times our default
  hbm:
    label: Less HBM
    key: hbm_scale
    start: 1
    limit: 0.5
    farthest: 0.02
    yardstick: A KV cache in 16 bits, where Table I says FP8
  swing:
    label: Half-hourly swings in load
    key: swing
    start: 0
    limit: 0.4
    farthest: 1
    yardstick: The real traces' busiest minute is 1.4 times their mean, which the stand-in has already
  bursts:
    label: Bursts
    given: {load: {rate_rps: 37.46}}
    key: load.burstiness
    start: 1
    limit: 0.1
    farthest: 0.0001
    yardstick: The gaps of the Mooncake trace, which are burstier than Azure's

fitted: [mixed_step, nvme_speed]  # the others are only tried at their limit

probes:                  # tried once, and not fitted
  Our defaults: {}
  The paper's router: {cluster: {router: prefill_load}}
  No pools: {memory: {dram_gb: 0, nvme_gb: 0}}
  Table III's times: {prefill_scale: table3, decode_scale: table3}
  Hardware and load, all at once:
    step_scale: 1.3
    hbm_scale: 0.5
    swing: 0.4
    cluster: {router: prefill_load}
    memory: {nvme_gb_s: 3, dram_gb_s: 25, dram_latency_ms: 10}
  The same, with no pools:
    step_scale: 1.3
    hbm_scale: 0.5
    swing: 0.4
    cluster: {router: prefill_load}
    memory: {dram_gb: 0, nvme_gb: 0}

cross_check:             # the chosen unknown is fitted to this model's FCFS too. It needs a tray's four drives
  model: qwen25_72b
  given: {memory: {nvme_gb_s: 56}}

extended:                # what `snakemake extended` changes
  seeds: 1
  fitted: [mixed_step, table3_prefill, steps, prefill, decode, nvme_speed, dram_speed, latency, hbm, swing, bursts]
