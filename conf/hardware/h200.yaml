defaults: [base, _self_]
name: h200
system: h200_sxm
weight_dtype: fp8
kv_cache_dtype: fp8
gpu_memory_gb: 151.4
