# Our policy. docs/cascade-plus.md has what each part adds.
defaults: [edf_demote, _self_]
name: cascade_plus
reserved_share: 0.0
max_token_budget: 8192
correct_estimates: true
guardband: 1.0
pace_by_slack: true
tpot_share: 0.99
head_start: 3.0
max_tpot_miss_share: 0.02
keep_s: 100.0
route_cache_first: true
