defaults: [base, _self_]
name: rtx_pro_6000
system: rtx_pro_6000_server
weight_dtype: nvfp4
kv_cache_dtype: fp8
gpu_memory_gb: 102.6
