# The league table: each policy's capacity on a suite of settings. docs/league.md has the method.
enabled: true        # a run with other settings than the defaults has it only if it names a key here
policies: [fcfs, edf, sjf, fcfs_prefetch, edf_demote, cascade_literal, cascade, qoserve, lars, vtc, continuum]
files: []            # policy files of your own, which are tuned like those
token_budgets: [128, 256, 384, 512, 768, 1024, 2048, 4096, 8192, 16384]
routers: [cache_aware, prefill_load, least_requests, dynamo, llm_d, sglang, session, round_robin, cache_first]
full_grid: false     # otherwise only fcfs_prefetch tries every pair; the rest change one of the two at a time
ablations:           # each changes the keys of cascade_plus that it lists
  fitted_estimates: {correct_estimates: false, guardband: null}
  no_head_start: {head_start: 0.0}
  all_paced: {max_tpot_miss_share: 0.0}
  no_keeping: {keep_s: 0.0}
  usual_router: {route_cache_first: false}
extended: {full_grid: true}

# A setting is a list of keys, as `cascade simulate` takes them. The SLOs are assumed, where they are not the paper's.
# cascade_plus was designed on these alone...
tuning:
  Azure, Llama-3-70B, H100:
    [preset=vllm, trace=azure, trace.fraction=0.5, model=llama3_70b, model.tensor_parallel=4, hardware=h100,
     cluster.instances=2, slo.ttft_s=3, slo.tpot_s=0.05]
  Azure, Qwen3-30B-A3B, H100:
    [preset=vllm, trace=azure, trace.fraction=0.5, model.config=Qwen3-30B-A3B, hardware=h100,
     cluster.instances=2, slo.ttft_s=1, slo.tpot_s=0.1]
  Mooncake, gpt-oss-120b, H200:
    [preset=vllm, trace=mooncake, model.config=gpt-oss-120b, model.tensor_parallel=2, hardware=h200,
     cluster.instances=2, slo.ttft_s=20, slo.tpot_s=0.04]
  Mixed, Llama-3-70B, GB200:
    [trace=mixed, trace.fraction=0.1, model=llama3_70b]
  Tool&Agent, Llama-3-405B, GB200:
    [trace=tool_agent, trace.fraction=0.15, model=llama3_405b, cluster.instances=4]
  ChatBot, Qwen3-32B, B200:
    [preset=vllm, trace=chatbot, trace.fraction=0.3, model.config=Qwen3-32B, hardware=b200,
     cluster.instances=3, slo.ttft_s=2, slo.tpot_s=0.04]
  Reasoning, Qwen3-235B-A22B, B200:
    [preset=vllm, trace=reasoning, trace.fraction=0.5, model.config=Qwen3-235B-A22B, model.tensor_parallel=4,
     hardware=b200, cluster.instances=2, slo.ttft_s=10, slo.tpot_s=0.04, seed=1]
  Agents, Llama-3-70B, GB200:
    [trace=agentic, trace.requests=20000, model=llama3_70b, model.context_tokens=1048576, cluster.instances=4,
     memory.hbm_tokens=2000000, memory.dram_gb=0, memory.nvme_gb=0,
     load.max_idle_s=300, load.duration_s=7200, slo.ttft_s=20, slo.tpot_s=0.05]

# ...and is scored on these.
held_out:
  Azure, Qwen3-32B, H200:
    [preset=vllm, trace=azure, model.config=Qwen3-32B, hardware=h200,
     cluster.instances=4, slo.ttft_s=4, slo.tpot_s=0.05]
  Azure, gpt-oss-120b, B200:
    [preset=vllm, trace=azure, model.config=gpt-oss-120b, hardware=b200,
     cluster.instances=1, slo.ttft_s=2, slo.tpot_s=0.1]
  Mooncake, Llama-3-70B, GB200:
    [trace=mooncake, model=llama3_70b, cluster.instances=4, memory.pools=local, slo.ttft_s=15, slo.tpot_s=0.03]
  Coder, Qwen-2.5-72B, GB200:
    [trace=coder, trace.fraction=0.25, model=qwen25_72b, cluster.instances=3, seed=1]
  Reasoning, gpt-oss-120b, H200:
    [preset=vllm, trace=reasoning, trace.fraction=0.5, model.config=gpt-oss-120b, model.tensor_parallel=2,
     hardware=h200, cluster.instances=2, slo.ttft_s=8, slo.tpot_s=0.03, seed=2]
  Weka, Llama-3-70B, GB200:
    [trace=weka, model=llama3_70b, model.context_tokens=1048576, cluster.instances=4,
     memory.dram_gb=0, memory.nvme_gb=0,
     load.max_idle_s=300, load.duration_s=7200, slo.ttft_s=30, slo.tpot_s=0.1]
  Agents, Qwen3-235B-A22B, B200:
    [preset=vllm, trace=agentic, trace.requests=20000, model.config=Qwen3-235B-A22B-FP8, model.context_tokens=1048576,
     model.tensor_parallel=4, hardware=b200, cluster.instances=4, seed=1,
     load.max_idle_s=300, load.duration_s=7200, slo.ttft_s=45, slo.tpot_s=0.1]
