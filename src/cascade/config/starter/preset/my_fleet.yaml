# @package _global_
# preset=my_fleet: vLLM's defaults, with the keys below changed. A preset may set any key of a simulation.
defaults: [vllm, _self_]
cluster:
  instances: 4
slo:
  ttft_s: 2.0
  tpot_s: 0.05
