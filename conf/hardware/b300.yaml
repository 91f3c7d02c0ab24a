defaults: [base, _self_]
name: b300
system: b300_sxm
weight_dtype: nvfp4
kv_cache_dtype: fp8
gpu_memory_gb: 288.4
