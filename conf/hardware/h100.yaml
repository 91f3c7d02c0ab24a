defaults: [base, _self_]
name: h100
system: h100_sxm
weight_dtype: fp8
kv_cache_dtype: fp8
gpu_memory_gb: 85.9
