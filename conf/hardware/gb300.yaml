defaults: [base, _self_]
name: gb300
system: gb300
weight_dtype: nvfp4
kv_cache_dtype: fp8
gpu_memory_gb: 298.0
