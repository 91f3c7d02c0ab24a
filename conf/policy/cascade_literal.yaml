# Algorithm 1 as printed: demotion on arrival only, no way back, no reserve, and restores at dispatch.
defaults: [base, _self_]
name: cascade_literal
order: budget
overtake: true
demote_on_arrival: true
background_restore: true
bound_restore: true
preempt_by_budget: true
spill: true
