format_version: 1
model:
  name: qwen25_72b
  config: null
  tensor_parallel: 4
  layers: 80
  hidden_size: 8192
  intermediate_size: 29568
  heads: 64
  kv_heads: 64
  head_dim: 128
  vocab_size: 152064
  context_tokens: 131072
  paper:
    instances: 9
    tensor_parallel: 4
    ttft_slo_s:
      chatbot: 1.83
      tool_agent: 0.35
      coder: 3.49
      reasoning: 4.23
    tpot_slo_s: 0.05
hardware:
  name: gb200
  system: gb200
  vllm_version: 0.24.0
  weight_dtype: nvfp4
  kv_cache_dtype: fp8
  gpu_memory_gb: 198.7
  gpu_memory_utilization: 0.9
  step_overhead_ms: 0.0
  request_overhead_ms: 0.0
  profile: null
trace:
  name: mixed
  path: null
  columns:
    time: null
    input_tokens: null
    output_tokens: null
    class: null
    prefix_ids: null
    session: null
  block_tokens: null
  time_unit: null
  time_format: null
  decimal_mark: null
  heavy_recipe: table
  fraction: 0.01
  requests: null
  input_scale: 1.0
  output_scale: 1.0
policy:
  name: cascade
  order: budget
  overtake: true
  demote_on_arrival: true
  demote_expired: true
  promote: true
  reserved_share: 0.05
  background_restore: true
  stage_on_arrival: true
  bound_restore: true
  tier2_restores: false
  preempt_by_budget: true
  spill: true
  max_token_budget: 0
  tpot_share: 1.0
  gather_share: 0.0
  tier2_headroom: 0.0
  route_by_load: false
  path: null
  guardband: null
  estimate_noise: 0.0
cluster:
  instances: 9
  router: cache_aware
engine:
  token_budget: 512
  max_seqs: 128
memory:
  hbm_tokens: null
  dram_gb: 500
  nvme_gb: 8000
  dram_gb_s: 200
  nvme_gb_s: 14
  dram_latency_ms: 0.1
  nvme_latency_ms: 1.0
slo:
  ttft_s: null
  tpot_s: null
  ttft_scale: 10
  tpot_scale: 5
load:
  speedup: 1.0
fit:
  seed: 0
  coverage: 0.95
  utilization: 0.8
seed: 0
out: results/simulate
lookups:
  models:
  - HuggingFaceTB/SmolLM2-135M-Instruct
  - HuggingFaceTB/SmolLM2-360M-Instruct
  - ibm-granite/granite-4.0-350m
  urls: []
  workload:
    tokenizer: HuggingFaceTB/SmolLM2-135M-Instruct
    languages:
    - en
    - ja
    - zh
    lengths_tokens:
    - 256
    - 512
    - 1024
    queries: 16
    timed_queries: 1
    max_output_tokens: 40
    seed: 0
  in_flight: 16
  python: .venv-vllm/bin/python
  context_tokens: 1152
  flags: []
  engine:
    token_budget: 256
    max_seqs: 16
  profile_s: 60
retries:
  measurements: data/measurements/lookups_cpu
  max_attempts: 4
  in_flight: 8
  alpha: 0.7
  requests: 1
  resamples: 100
  seed: 0
  open_loop:
    loads:
    - 0.9
    policies:
    - cascade
    requests: 1
    slo_scale: 3
  live:
    url: http://127.0.0.1:8080
    router: laar
    requests: 24
experiment:
  capacity:
    attainment: 0.9
    ttft_p99_s: 60
    tolerance: 0.04
    all_traces: false
  models:
  - qwen25_72b
  traces:
  - coder
  - mixed
  - mooncake
  policies:
  - fcfs
  - edf
  - sjf
  - fcfs_prefetch
  - edf_demote
  - cascade_literal
  - cascade
  matched_violation_rate: 0.6
  seeds: 2
  fewer_instances:
  - 1
  - 2
  load_qps:
  - 32
  - 48
  ablations:
    arrival_order:
      order: arrival
    deadline_order:
      order: deadline
    no_overtaking:
      overtake: false
    no_demotion_on_arrival:
      demote_on_arrival: false
    no_demotion_on_expiry:
      demote_expired: false
    no_promotion:
      promote: false
    no_reserved_share:
      reserved_share: 0.0
    blocking_restores:
      background_restore: false
    staging_at_dispatch:
      stage_on_arrival: false
    unbounded_restores:
      bound_restore: false
    tier2_restores:
      tier2_restores: true
    newest_victim:
      preempt_by_budget: false
    no_spill:
      spill: false
  sensitivity:
    policy:
      guardband:
      - 1.0
      estimate_noise:
      - 1.0
      reserved_share:
      - 0.0
      - 0.2
    memory:
      nvme_gb_s:
      - 3
      - 26
      dram_gb_s:
      - 50
      dram_gb:
      - 125
      nvme_gb:
      - 0
    engine:
      token_budget: []
    hardware:
      step_overhead_ms: []
  sensitivity_baselines:
    paper:
    - fcfs
    - edf
    - sjf
    - fcfs_prefetch
    matched:
    - fcfs
  beyond:
    seeds:
    - 1
    token_budgets:
    - 512
    same_router: []
    ablations: {}
    overload: 1.3
    all_traces: false
  extended:
    beyond:
      seeds:
      - 3
      same_router:
      - cascade
      - fcfs_prefetch
      - edf_demote
      ablations:
        fixed_steps:
          max_token_budget: 0
        no_gathering:
          gather_share: 0.0
        no_headroom:
          tier2_headroom: 0.0
        usual_router:
          route_by_load: false
        budget_order:
          order: budget
        reserved_share:
          reserved_share: 0.05
        bounded_restores:
          bound_restore: true
      all_traces: true
    capacity:
      all_traces: true
    sensitivity:
      policy:
        guardband:
        - 1.0
        - 1.25
        - 1.5
        - 2.0
        - 2.5
        - 3.0
        - 4.0
        estimate_noise:
        - 0.1
        - 0.2
        - 0.3
        - 0.5
        - 0.7
        - 1.0
        reserved_share:
        - 0.0
        - 0.02
        - 0.1
        - 0.15
        - 0.2
        - 0.3
        - 0.4
        - 0.6
      memory:
        nvme_gb_s:
        - 3
        - 7
        - 10
        - 20
        - 26
        dram_gb_s:
        - 50
        - 100
        - 400
        - 800
        dram_gb:
        - 0
        - 125
        - 250
        - 900
        - 2000
        nvme_gb:
        - 0
        - 500
        - 2000
        - 16000
      engine:
        token_budget:
        - 256
        - 1024
        - 2048
        - 4096
      hardware:
        step_overhead_ms:
        - 1
        - 2
        - 3
        - 5
    sensitivity_baselines:
      matched:
      - fcfs
      - edf
      - sjf
      - fcfs_prefetch
      - edf_demote
validate:
  profile:
    server:
      python: .venv-vllm/bin/python
      model: HuggingFaceTB/SmolLM2-135M-Instruct
      context_tokens: 1024
      flags: []
    engine:
      token_budget: 64
      max_seqs: 32
    duration_s: 120
  live: false
  measurements: data/measurements/smollm2_cpu
  trace:
    name: mixed
    requests: 200
    input_scale: 0.05
    output_scale: 0.0125
  policies:
  - fcfs
  - edf
  - sjf
  - cascade
  low_load: 0.7
  high_load: 1.3
  throttled:
    policies:
    - fcfs_prefetch
    - cascade
    hbm_tokens: 1280
    dram_gb: 0.04
    nvme_gb_s: 0.004
