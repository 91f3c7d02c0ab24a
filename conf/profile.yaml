defaults: [live_engine, _self_]

seed: 0  # of the traffic that is sent
out: results/profile  # the folder for profile.json
