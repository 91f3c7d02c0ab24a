# The sizes of the experiments in conf/experiments.
defaults: [/capacity@capacity, _self_]

# Figure 8 runs every model on every trace. The public traces are left out when their files are absent.
models: [qwen25_72b, llama3_70b, llama3_405b]
traces: [chatbot, tool_agent, coder, reasoning, mixed, chatbot_heavy, tool_agent_heavy, coder_heavy,
         reasoning_heavy, uniform, mooncake, azure]
policies: [fcfs, edf, sjf, fcfs_prefetch, edf_demote, cascade_literal, cascade]
matched_violation_rate: 0.6    # what FCFS misses at the matched operating point
seeds: 5                       # of all that a claim rests on
headline:                      # the studied trace at the paper's point, where it is to be larger than the rest
  fraction: null
  seeds: null
files: []                      # experiments of your own, beside those in ./conf/experiments

# The rest runs on the one trace that `trace` names.
fewer_instances: [1, 2]         # Figure 13
load_qps: [32, 36, 40, 44, 48]  # Figures 14 and 15, for Mixed at 37.46; other rates are scaled alike
load_curve:                     # on every model, at the paper's instance counts
  speedups: [0.75, 1.25, 1.5, 1.75, 2.0, 2.5]
  policies: [fcfs, edf_demote, cascade_literal, cascade]

capacity:                       # its targets are in conf/capacity.yaml
  all_traces: false

ablations:                      # each changes the keys of `policy` that it lists
  arrival_order: {order: arrival}
  deadline_order: {order: deadline}
  no_overtaking: {overtake: false}
  no_demotion_on_arrival: {demote_on_arrival: false}
  no_demotion_on_expiry: {demote_expired: false}
  no_promotion: {promote: false}
  no_reserved_share: {reserved_share: 0.0}
  blocking_restores: {background_restore: false}
  staging_at_dispatch: {stage_on_arrival: false}
  unbounded_restores: {bound_restore: false}
  tier2_restores: {tier2_restores: true}
  newest_victim: {preempt_by_budget: false}
  no_spill: {spill: false}

sensitivity:                    # one key at a time, beside its default
  policy:
    guardband: [1.0, 2.5]
    estimate_noise: [0.3, 1.0]
    reserved_share: [0.0, 0.1, 0.2, 0.4]
  memory:
    nvme_gb_s: [3, 26]
    dram_gb_s: [50, 800]
    dram_gb: [125, 2000]
    nvme_gb: [0, 2000]
  engine:
    token_budget: [256, 1024]
    async_scheduling: [true]
  hardware:
    step_overhead_ms: [2, 5]
    calibration: [default]
sensitivity_seeds:              # at the paper's point; null is `seeds`
  studied: null                 # Qwen sits on FCFS's cliff, where the seed matters
  others: 1
sensitivity_baselines:          # the claims are scored again on those of the paper's point
  paper: [fcfs, edf, sjf, fcfs_prefetch]
  matched: [fcfs]

beyond:                         # cascade_plus against Cascade, both as conf/policy has them
  seeds: [1, 2]                 # it was tuned on seed 0
  token_budgets: [2048, 4096, 1024, 512]  # a tuned baseline gets its best; the likeliest first saves time
  same_router: []               # baselines that also get the router of cascade_plus
  ablations: {}
  overload: 1.3                 # times Cascade's capacity
  all_traces: false

fleet:                          # the experiments fleet_*: see docs/fleet-study.md
  enabled: true                 # a run with other settings than the defaults has them only if it names a key here
  seeds: 3
  setting:
    model: llama3_70b
    model.context_tokens: 1048576  # assumed, so that no request is rejected
    cluster: {instances: 4, router: sglang}
    engine: {token_budget: 2048}
    memory: {pools: local}
    slo: {ttft_s: 5, tpot_s: 0.05} # assumed
  sessions: {max_idle_s: 60, duration_s: 3600, warmup_s: 900}
  # The load is sessions in flight, or a speedup of Mooncake.
  routers: {concurrency: [32, 64, 96, 128], speedup: [2, 2.5, 3, 3.5]}
  tiers: {concurrency: 128, speedup: 3.5}
  prefill:
    concurrency: [64, 128]
    speedup: [3, 4]
    colocated:
      1024 tokens: {engine: {token_budget: 1024}}
      2048 tokens: {engine: {token_budget: 2048}}
      8192 tokens: {engine: {token_budget: 8192}}
    separate:                   # prefillers and decoders, and a prefiller's token budget
      2P2D 2048 tokens: {cluster: {prefill_instances: 2, instances: 2, prefill_token_budget: 2048}}
      3P1D 2048 tokens: {cluster: {prefill_instances: 3, instances: 1, prefill_token_budget: 2048}}
      3P1D 8192 tokens: {cluster: {prefill_instances: 3, instances: 1, prefill_token_budget: 8192}}

extended:                       # what `snakemake extended` changes
  fleet:
    seeds: 5
    routers: {concurrency: [32, 64, 96, 128, 160, 192], speedup: [1, 2, 2.5, 3, 3.5, 4]}
    prefill:
      colocated:
        512 tokens: {engine: {token_budget: 512}}
      separate:
        1P3D 2048 tokens: {cluster: {prefill_instances: 1, instances: 3, prefill_token_budget: 2048}}
        2P2D 8192 tokens: {cluster: {prefill_instances: 2, instances: 2, prefill_token_budget: 8192}}
  beyond:
    seeds: [3]
    same_router: [cascade, fcfs_prefetch, edf_demote]
    ablations:
      fixed_steps: {max_token_budget: 0, pace_by_slack: false}
      no_head_start: {head_start: 0.0}
      usual_router: {route_cache_first: false}
      budget_order: {order: budget}
      reserved_share: {reserved_share: 0.05}
      bounded_restores: {bound_restore: true}
    all_traces: true
  capacity: {all_traces: true}
  sensitivity_seeds: {studied: 1}
  sensitivity:
    policy:
      guardband: [1.0, 1.25, 1.5, 2.0, 2.5, 3.0, 4.0]
      estimate_noise: [0.1, 0.2, 0.3, 0.5, 0.7, 1.0]
      reserved_share: [0.0, 0.02, 0.1, 0.15, 0.2, 0.3, 0.4, 0.6]
    memory:
      nvme_gb_s: [3, 7, 10, 20, 26]
      dram_gb_s: [50, 100, 400, 800]
      dram_gb: [0, 125, 250, 900, 2000]
      nvme_gb: [0, 500, 2000, 16000]
    engine:
      token_budget: [256, 1024, 2048, 4096]
    hardware:
      step_overhead_ms: [1, 2, 3, 5]
  sensitivity_baselines:
    matched: [fcfs, edf, sjf, fcfs_prefetch, edf_demote]
