defaults:
  - model: qwen25_72b  # the model's shape; model.config reads any other from its config.json
  - hardware: gb200    # the GPU
  - trace: mixed       # the requests; trace.path reads a file of your own
  - policy: cascade    # the scheduler of each instance
  - _self_
  - optional preset@model: null  # what the preset changes in one model
  - preset: paper        # paper is the Cascade paper's cluster, and vllm what `vllm serve` does by default

cluster:
  instances: ${oc.select:model.paper.instances,1}  # servers behind the router; by default the paper's number, or 1
  router: cache_aware    # picks a request's instance: cache_aware, prefill_load, round_robin, random, least_requests, session, llm_d, dynamo, sglang or cache_first
  ties: in_turn          # instances that a router ranks alike take turns; first always takes the lowest
  signal_delay_s: null   # the router reads the instances' loads this often; by default 0.05 for llm_d, else 0
  prefix_index: null     # what the router knows of the caches: exact, approximate or none; by default as the real one
  prefill_instances: 0   # above 0, these compute the prompts, and `instances` decode
  prefill_tensor_parallel: null  # GPUs to a prefiller; by default a decoder's
  prefill_token_budget: null     # tokens in a prefiller's step; by default a decoder's
  prefill_max_seqs: null         # a prefiller's resident requests; by default a decoder's
  prefill_min_tokens: 16 # a decoder that lacks fewer of a prompt's tokens computes them itself
  kv_link_gb_s: 50       # each instance's link for the hand-off. Assumed: one 400 Gb/s port
  kv_link_latency_ms: 1.0  # the fixed cost of a hand-off

engine:
  token_budget: 512      # tokens in a step; auto is vLLM's default for the GPU
  max_seqs: 128          # slots, or resident requests; auto is vLLM's default for the GPU
  async_scheduling: false  # plan each step while the one before it runs
  prefix_caching: true     # reuse the KV cache of a prefix that HBM still holds
  cudagraph_tokens: 512  # the largest step that a CUDA graph holds; only hardware.calibration reads it

memory:                  # per instance. The sizes and speeds are our assumptions: the paper gives none
  hbm_tokens: null       # an instance's KV cache; derived from the model and the GPU unless given
  dram_gb: 500           # an instance's pool in DRAM; 0 turns it off
  nvme_gb: 8000          # an instance's pool on NVMe; 0 turns it off
  dram_gb_s: 200         # the link from DRAM to HBM
  nvme_gb_s: 14          # the link from NVMe to DRAM
  dram_latency_ms: 0.1   # δ, the fixed cost of a transfer from DRAM
  nvme_latency_ms: 1.0   # the fixed cost of a transfer from NVMe
  pools: shared          # shared by all instances, or local to each
  timed_writes: false    # writes to the pools take their links, so that reads wait behind them

slo:
  ttft_s: null           # the target for the time to first token, for all classes or for some: {chat: 0.5, batch: 30}
  tpot_s: null           # the target for the time per output token, for all classes or for some
  ttft_scale: 10         # with no target given or in Table III, this many times the class's p90 TTFT on an idle instance
  tpot_scale: 5          # with no target given or in Table III, this many times the class's p90 TPOT on an idle instance

load:
  speedup: 1.0           # arrival times are divided by it
  concurrency: null      # a closed loop: this many requests or sessions in flight, each sent when another ends
  rate_rps: null         # an open loop at this rate, in place of the trace's times
  burstiness: 1.0        # the gamma shape of the gaps under rate_rps: 1 is Poisson, and less is burstier
  turns: null            # recorded, or after_reply: a turn follows the reply before it; by default as the trace suggests
  max_idle_s: null       # a cap on the think time between turns
  duration_s: null       # send for this long. With a concurrency or a rate, the trace is recycled with fresh ids
  warmup_s: 0.0          # requests sent in this first time are left out of the summary

fit:
  seed: 0                # of the kernel samples and the calibration trace, which no evaluation shares
  coverage: 0.95         # the share of prefill times that the guardband covers
  utilization: 0.8       # the calibration run's load, as a share of its saturated throughput

seed: 0                  # of the stand-in trace, the mixes and the estimate noise
out: results/simulate    # the folder for the results
