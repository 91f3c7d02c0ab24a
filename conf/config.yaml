defaults:
  - model: qwen25_72b
  - hardware: gb200
  - trace: mixed
  - policy: cascade
  - _self_
  - optional preset@model: null  # what the preset changes in one model
  - preset: paper        # or vllm: what `vllm serve` does by default

cluster:
  instances: ${oc.select:model.paper.instances,1}
  router: cache_aware    # or prefill_load, round_robin or random
  ties: in_turn          # instances that a router ranks alike take turns; first always takes the lowest

engine:
  token_budget: 512      # tokens in a step; auto is vLLM's default for the GPU
  max_seqs: 128          # resident requests; auto likewise
  async_scheduling: false  # plan each step while the one before it runs
  prefix_caching: true
  cudagraph_tokens: 512  # the largest step that a CUDA graph holds; only hardware.calibration reads it

memory:                  # per instance. The sizes and speeds are our assumptions: the paper gives none
  hbm_tokens: null       # derived from the model and the GPU unless given
  dram_gb: 500           # 0 turns a pool off
  nvme_gb: 8000
  dram_gb_s: 200
  nvme_gb_s: 14
  dram_latency_ms: 0.1   # δ, the fixed cost of a transfer
  nvme_latency_ms: 1.0

slo:
  ttft_s: null           # one target for all classes, or some classes' own: {chat: 0.5, batch: 30}
  tpot_s: null
  ttft_scale: 10         # where Table III does not apply: times the class's p90 on an idle instance
  tpot_scale: 5

load:
  speedup: 1.0           # arrival times are divided by it
  concurrency: null      # a closed loop: this many requests in flight, each sent when another ends
  rate_rps: null         # an open loop at this rate, in place of the trace's times
  burstiness: 1.0        # the gamma shape of that loop's gaps: 1 is Poisson, and less is burstier

fit:
  seed: 0                # of the kernel samples and the calibration trace, which no evaluation shares
  coverage: 0.95         # the share of prefill times that the guardband covers
  utilization: 0.8       # the calibration run's load, as a share of its saturated throughput

seed: 0                  # of the stand-in trace, the mixes and the estimate noise
out: results/simulate
