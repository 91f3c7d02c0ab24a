# Our policy, tuned on seed 0 of Mixed. docs/cascade-plus.md has what each part adds.
defaults: [edf_demote, _self_]
name: cascade_plus
reserved_share: 0.0
stage_on_arrival: true
max_token_budget: 4096
tpot_share: 1.0
gather_share: 0.25
tier2_headroom: 0.04
route_by_load: true
