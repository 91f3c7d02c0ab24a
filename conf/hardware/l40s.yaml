defaults: [base, _self_]
name: l40s
system: l40s
weight_dtype: fp8
kv_cache_dtype: fp8
gpu_memory_gb: 48.3
