defaults: [config, _self_]

policies: [fcfs, edf, sjf, fcfs_prefetch, edf_demote, cascade_literal, cascade, cascade_plus]  # those to run side by side
out: results/compare
