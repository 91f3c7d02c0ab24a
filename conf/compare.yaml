defaults: [config, _self_]

policies: [fcfs, edf, sjf, fcfs_prefetch, edf_demote, cascade_literal, cascade]
out: results/compare
