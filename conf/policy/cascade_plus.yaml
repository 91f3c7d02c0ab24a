defaults: [edf_demote, _self_]
name: cascade_plus
stage_on_arrival: true
max_token_budget: 4096
tpot_share: 0.9
gather_share: 0.25
route_by_load: true
