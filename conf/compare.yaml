defaults: [config, _self_]

policies: [fcfs, edf, sjf, fcfs_prefetch, edf_demote, cascade_literal, cascade, cascade_plus]
out: results/compare
