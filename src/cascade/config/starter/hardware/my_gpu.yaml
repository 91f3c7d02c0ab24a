# hardware=my_gpu: an H100, with the keys below changed.
defaults: [h100, _self_]
gpu_memory_utilization: 0.85
