name: ???
system: ???                  # whose kernel measurements to use, as aiconfigurator-core names them; null for a line
vllm_version: "0.24.0"       # the release that they were measured with
weight_dtype: ???            # nvfp4, fp8 or bfloat16
kv_cache_dtype: ???          # fp8 or bfloat16
gpu_memory_gb: ???           # of one GPU, in 10^9 bytes
gpu_memory_utilization: 0.9  # the share that the engine may use
step_overhead_ms: 0.0        # engine time added to every step: kernel times leave it out
request_overhead_ms: 0.0     # time added to every request outside its steps, such as tokenizing
profile: null                # from `cascade profile`: its model, engine, step times and links replace the defaults
calibration: none            # what a real server adds to kernel times: none, default, or a calibration.json
