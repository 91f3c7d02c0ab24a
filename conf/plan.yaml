defaults: [config, capacity@capacity, _self_]

policies: null         # to compare, such as [fcfs,cascade]; only `policy` unless given
gpus: null             # to compare, such as [gb200,h100]; only `hardware` unless given
tensor_parallel: null  # GPUs to an instance, one for each of `gpus`; model.tensor_parallel unless given
prices: null           # of one GPU for an hour, one for each of `gpus`
max_instances: 1024
out: results/plan
