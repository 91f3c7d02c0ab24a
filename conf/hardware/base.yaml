name: ???                    # a label for the results
system: ???                  # whose kernel measurements to use, as aiconfigurator-core names them; null for a line
vllm_version: "0.24.0"       # the release of vLLM that the kernels were measured with
weight_dtype: ???            # the weights' precision: auto (the checkpoint's), bfloat16, fp8, int8, nvfp4, mxfp4 or int4
kv_cache_dtype: ???          # the KV cache's precision: auto (the checkpoint's), bfloat16 or fp8
gpu_memory_gb: ???           # of one GPU, in 10^9 bytes
gpu_memory_utilization: 0.9  # the share of that memory that the engine may use
reserved_gb: 4.2             # of the engine's share, neither weights nor KV cache; auto estimates what vLLM reserves
step_overhead_ms: 0.0        # engine time added to every step: kernel times leave it out
request_overhead_ms: 0.0     # time added to every request outside its steps, such as tokenizing
profile: null                # from `cascade profile`: its model, engine, step times and links replace the defaults
calibration: none            # what a real server adds to kernel times: none, default, or a calibration.json
