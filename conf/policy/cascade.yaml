# Algorithm 1 with what the paper's text adds, and demotion whenever a budget runs out.
defaults: [cascade_literal, _self_]
name: cascade
demote_expired: true
promote: true
reserved_share: 0.05
stage_on_arrival: true
