# @package _global_
# What `vllm serve MODEL` does with no flags. Keys and groups that you give win over these.
defaults:
  - _self_
  - override /policy: fcfs
  - override /preset@model: vllm/${model}

preset: vllm

model:
  tensor_parallel: auto  # 1, unless the weights need more GPUs
  paper: null            # the paper's targets are for its own precisions and cluster

hardware:
  weight_dtype: auto     # the checkpoint's
  kv_cache_dtype: auto
  gpu_memory_utilization: 0.92
  reserved_gb: auto
  calibration: default

cluster:
  instances: 1

engine:
  token_budget: auto     # vLLM's default for the GPU
  max_seqs: auto
  cudagraph_tokens: auto
  async_scheduling: true

memory:
  dram_gb: 0
  nvme_gb: 0
