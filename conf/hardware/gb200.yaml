defaults: [base, _self_]
name: gb200
system: gb200
weight_dtype: nvfp4
kv_cache_dtype: fp8
gpu_memory_gb: 198.7
