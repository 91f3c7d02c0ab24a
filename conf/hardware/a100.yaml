defaults: [base, _self_]
name: a100
system: a100_sxm
vllm_version: "0.14.0"
weight_dtype: bfloat16
kv_cache_dtype: bfloat16
gpu_memory_gb: 85.9
