defaults: [base, _self_]
name: b200
system: b200_sxm
weight_dtype: nvfp4
kv_cache_dtype: fp8
gpu_memory_gb: 193.3
