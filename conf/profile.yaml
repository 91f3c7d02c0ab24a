defaults: [live_engine, _self_]

seed: 0
out: results/profile
